"""Checks a tree in batches of neighbouring files, and reuses those that a change cannot affect.

Each batch starts from a program that has inferred nothing. So its outcome depends on what it
read and on nothing else: not on the number of cores, nor on which other batches ran.
"""

import time
from collections.abc import Callable, Sequence
from typing import Final

from mtpcheck._internal.static.incremental.footprint import Footprint, Footprints
from mtpcheck._internal.static.index.cache import Cache, digest_of_code
from mtpcheck._internal.static.index.entities import Module
from mtpcheck._internal.static.index.pool import run_tasks
from mtpcheck._internal.static.infer.program import Program
from mtpcheck._internal.static.rules.aliasing.check import AliasingCheck
from mtpcheck._internal.static.rules.calls.check import CallsCheck
from mtpcheck._internal.static.rules.init.check import InitCheck
from mtpcheck._internal.static.rules.outcome import Outcome

FILES_IN_A_BATCH: Final = 128  # fewer would infer the same common classes over and over
_STATES_KEPT: Final = 2  # `--since` scans two states of a tree by turns
_BYTES_WORTH_A_PROCESS: Final = 1_000_000
_CODE: Final = ("static/**/*.py", "worker/kernels/cuda/declarations.py", "results/model.py")


class Batches:
    def __init__(
        self,
        program: Program,
        checks: Sequence[str],
        cache: Cache,
        record: Callable[[str], bool] | None,
    ) -> None:
        self._program, self._checks, self._record = program, checks, record
        self._cache = Cache(enabled=False) if record else cache
        self._selected = program.index.layout.selected
        self._footprints = Footprints(program.index, cache)
        self._by_path = {program.index.relative(m.path): m for m in program.index.modules}
        common = (digest_of_code(*_CODE), self._footprints.surroundings, tuple(checks))
        self._setting = cache.key("setting", repr(common).encode())

    def check(self, progress: Callable[[str], None]) -> Outcome:
        modules = [module for module in self._program.index.modules if module.was_read]
        size = FILES_IN_A_BATCH
        batches = [self._wanted(modules[at : at + size]) for at in range(0, len(modules), size)]
        outcomes = [self._stored(batch) if batch else Outcome() for batch in batches]
        stale = [place for place, outcome in enumerate(outcomes) if outcome is None]
        sizes = {place: sum(module.size for module in batches[place]) for place in stale}
        stale.sort(key=lambda place: -sizes[place])
        files = sum(module.path in self._selected for place in stale for module in batches[place])
        progress(f"checking {files:,} files")
        workers = 1 + sum(sizes.values()) // _BYTES_WORTH_A_PROCESS
        fresh = run_tasks(self._run, [batches[place] for place in stale], workers)
        for place, outcome in zip(stale, fresh, strict=True):
            outcomes[place] = outcome
        total = Outcome()
        for part in filter(None, outcomes):
            total.add(part)
        return total

    def _wanted(self, batch: list[Module]) -> list[Module]:
        """The holder of an alias may be far from the file that writes to it."""
        return [m for m in batch if "aliasing" in self._checks or m.path in self._selected]

    def _key(self, batch: list[Module]) -> str:
        files = [(module.path, module.path in self._selected) for module in batch]
        return self._cache.key("batch", repr((self._setting, files)).encode())

    def _stored(self, batch: list[Module]) -> Outcome | None:
        for footprint, outcome in self._cache.get(self._key(batch)) or ():
            if self._footprints.holds(Footprint(*footprint)):
                return Outcome.from_plain(outcome)
        return None

    def _run(self, batch: list[Module]) -> Outcome:
        self._program.forget()
        outcome = self._check(batch)
        if not outcome.skipped:
            key = self._key(batch)
            cited = [note.path for finding in outcome.findings for note in finding.notes]
            cited += [finding.path for finding in outcome.findings]
            whole = [*batch, *(self._by_path[path] for path in cited if path in self._by_path)]
            states = [(tuple(self._footprints.take(whole)), outcome.plain())]
            self._cache.put(key, (states + (self._cache.get(key) or []))[:_STATES_KEPT])
        for module in batch:
            module.release()
        return outcome

    def _check(self, batch: list[Module]) -> Outcome:
        program, outcome = self._program, Outcome()
        checkers = {
            "calls": CallsCheck(program, outcome, self._record).check,
            "aliasing": AliasingCheck(program, outcome).check,
            "init": InitCheck(program, outcome).check,
        }
        selected = [module for module in batch if module.path in self._selected]
        for name in self._checks:
            started = time.perf_counter()
            for module in batch if name == "aliasing" else selected:
                try:
                    checkers[name](module)
                except RecursionError:
                    outcome.skipped.append((module.path, f"is too deeply nested for '{name}'"))
                except Exception as error:  # our own fault must not cost the user the other files
                    reason = f"stopped '{name}' with a fault in mtpcheck: {error!r}"
                    outcome.skipped.append((module.path, reason))
            outcome.seconds[name] = time.perf_counter() - started
        return outcome
