"""Checks a tree in batches of neighbouring files, and reuses the batches that are unchanged.

Inference is reset before each batch. A batch's outcome therefore depends only on what the batch
itself read, and not on the number of cores or on which other batches ran.

Tests have batches of their own. The other batches do not see what tests define, call or assign, so
a mock cannot change a finding about the code under test.
"""

from collections.abc import Callable, Sequence
from typing import Final

from mtpcheck._internal.static.incremental.footprint import Footprint, Footprints
from mtpcheck._internal.static.index.cache import Cache, digest_of_code
from mtpcheck._internal.static.index.entities import Module
from mtpcheck._internal.static.infer.program import Program
from mtpcheck._internal.static.parallel import run_tasks
from mtpcheck._internal.static.rules.outcome import Outcome

FILES_IN_A_BATCH: Final = 256  # smaller batches would repeat the inference of common classes
_VERSIONS_KEPT: Final = 2  # `--since` alternates between two versions of a tree
_BYTES_WORTH_A_PROCESS: Final = 1_000_000
# The code on which an outcome depends, as glob patterns under `_internal`.
_CODE: Final = ("static/**/*.py", "worker/kernels/cuda/*.py", "results/model.py")


class Batches:
    """Runs some checks over a program.

    `record` selects callees by name, and their calls are listed in the outcome. Such lists are not
    cached, so it turns the cache off.
    """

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
        self._by_path = {
            program.index.relative(module.path): module for module in program.index.modules
        }
        common = (digest_of_code(*_CODE), self._footprints.environment, tuple(checks))
        self._configuration = cache.key("setting", repr(common).encode())

    def check(self, progress: Callable[[str], None]) -> Outcome:
        modules = [module for module in self._program.index.modules if module.was_read]
        size = FILES_IN_A_BATCH
        groups = ([m for m in modules if m.is_test is is_test] for is_test in (False, True))
        batches = [
            self._to_visit(group[start : start + size])
            for group in groups
            for start in range(0, len(group), size)
        ]
        outcomes = [self._cached_outcome(batch) if batch else Outcome() for batch in batches]
        stale = [number for number, outcome in enumerate(outcomes) if outcome is None]
        sizes = {number: sum(module.size for module in batches[number]) for number in stale}
        stale.sort(key=lambda number: -sizes[number])
        files = sum(module.path in self._selected for number in stale for module in batches[number])
        progress(f"checking {files:,} files")
        if stale:
            workers = 1 + sum(sizes.values()) // _BYTES_WORTH_A_PROCESS
            fresh = self._check_batches([batches[number] for number in stale], workers)
            for number, outcome in zip(stale, fresh, strict=True):
                outcomes[number] = outcome
        total = Outcome()
        for part in filter(None, outcomes):
            total.add(part)
        return total

    def _to_visit(self, batch: list[Module]) -> list[Module]:
        """The files of a batch that must be visited.

        The `aliasing` check visits unselected files too, because an alias may be made far from the
        selected file that writes to it.
        """
        return [
            module
            for module in batch
            if "aliasing" in self._checks or module.path in self._selected
        ]

    def _key(self, batch: list[Module]) -> str:
        files = [(module.path, module.path in self._selected) for module in batch]
        return self._cache.key("batch", repr((self._configuration, files)).encode())

    def _cached_outcome(self, batch: list[Module]) -> Outcome | None:
        for footprint, outcome in self._cache.get(self._key(batch)) or ():
            if self._footprints.is_valid(Footprint.from_plain(footprint)):
                return Outcome.from_plain(outcome)
        return None

    def _check_batches(self, batches: list[list[Module]], workers: int) -> list[Outcome]:
        # The rules are slow to import, and a scan that is wholly cached does not need them.
        from mtpcheck._internal.static.rules.runner import check_modules

        def check_batch(batch: list[Module]) -> Outcome:
            self._program.reset(hide_tests=not batch[0].is_test)
            outcome = check_modules(self._program, batch, self._checks, self._record)
            if not outcome.skipped:
                self._store(batch, outcome)
            for module in batch:
                module.release()
            return outcome

        return run_tasks(check_batch, batches, workers)

    def _store(self, batch: list[Module], outcome: Outcome) -> None:
        """Cache an outcome. Its findings give line numbers, so the cited files must not change."""
        cited = [note.path for finding in outcome.findings for note in finding.notes]
        cited += [finding.path for finding in outcome.findings]
        whole_files = [*batch, *(self._by_path[path] for path in cited if path in self._by_path)]
        version = (self._footprints.take(whole_files).to_plain(), outcome.to_plain())
        key = self._key(batch)
        self._cache.put(key, [version, *(self._cache.get(key) or [])][:_VERSIONS_KEPT])
