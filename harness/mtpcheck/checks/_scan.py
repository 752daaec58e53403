"""Runs the source checks over a tree, on every core."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Final

from mtpcheck.checks._aliasing import AliasingCheck
from mtpcheck.checks._assemble import Scan, assemble
from mtpcheck.checks._calls import CallsCheck
from mtpcheck.checks._init import InitCheck
from mtpcheck.checks._outcome import Outcome
from mtpcheck.checks._settings import find_settings
from mtpcheck.results._model import Run
from mtpcheck.source._cache import Cache
from mtpcheck.source._discover import absolute, discover
from mtpcheck.source._entities import Module
from mtpcheck.source._history import Past
from mtpcheck.source._pool import bulk_work, cores, run_shares
from mtpcheck.source._program import Program, read_program

_BYTES_WORTH_A_PROCESS: Final = 1_500_000


def scan(
    paths: Sequence[Path],
    checks: Sequence[str],
    *,
    root: Path | None = None,
    use_cache: bool = True,
    progress: Callable[[str], None] | None = None,
) -> Run:
    """Check the Python under `paths`. The paths of findings are relative to `root`."""
    return Scanner(paths, root=root, use_cache=use_cache, progress=progress).scan(checks).run


class Scanner:
    """Some paths, with the settings of their project. Raises UsageError if they hold no Python."""

    def __init__(
        self,
        paths: Sequence[Path],
        *,
        root: Path | None = None,
        use_cache: bool = True,
        progress: Callable[[str], None] | None = None,
    ) -> None:
        layout = discover(paths)
        self.root = absolute(root) if root else _default_root(paths)
        self.settings = find_settings(absolute(paths[0]))
        selected = frozenset(path for path in layout.selected if not self.settings.excludes(path))
        self.layout = replace(layout, selected=selected)
        self._use_cache = use_cache
        self._progress = progress or (lambda text: None)

    def relative(self, path: str) -> str:
        return os.path.relpath(path, self.root).replace(os.sep, "/")

    def covered(self) -> list[str] | None:
        """The files that are checked, or None if that is all that are in view."""
        everything = all(
            p in self.layout.selected or self.settings.excludes(p) for p in self.layout.python
        )
        return None if everything else [self.relative(path) for path in self.layout.selected]

    def scan(
        self,
        checks: Sequence[str],
        *,
        record: Callable[[str], bool] | None = None,
        past: Past | None = None,
    ) -> Scan:
        """`record` picks the callees whose calls are listed. `past` stands in for the disk."""
        layout, contents = (past.layout, past.contents) if past else (self.layout, None)
        with bulk_work():
            program = read_program(
                layout, self.root, Cache(self._use_cache), self._progress, contents
            )
            modules = [module for module in program.index.modules if module.was_read]
            selected = [module for module in modules if module.path in layout.selected]
            self._progress(f"checking {len(selected):,} files")
            # The holder of an alias may be far from the file that writes to it.
            shares = _shares(modules if "aliasing" in checks else selected)
            total = Outcome()
            for part in run_shares(lambda share: _check(program, share, checks, record), shares):
                total.add(part)
            return assemble(program.index, total, checks, self.settings)


def _default_root(paths: Sequence[Path]) -> Path:
    """A single folder itself; else the working folder, or failing that the one that holds all."""
    given = [absolute(path) for path in paths]
    if len(given) == 1 and given[0].is_dir():
        return given[0]
    if all(path.is_relative_to(Path.cwd()) for path in given):
        return Path.cwd()
    return Path(os.path.commonpath([path if path.is_dir() else path.parent for path in given]))


def _shares(modules: list[Module]) -> list[list[Module]]:
    """Runs of neighbours, which mostly call the same code, of about equal size."""
    total = sum(module.size for module in modules)
    count = min(cores(), 1 + total // _BYTES_WORTH_A_PROCESS)
    shares: list[list[Module]] = [[] for _ in range(count)]
    done = 0
    for module in modules:
        shares[done * count // total].append(module)
        done += module.size
    return shares


def _check(
    program: Program,
    modules: list[Module],
    checks: Sequence[str],
    record: Callable[[str], bool] | None,
) -> Outcome:
    outcome = Outcome()
    checkers = {
        "calls": CallsCheck(program, outcome, record).check,
        "aliasing": AliasingCheck(program, outcome).check,
        "init": InitCheck(program, outcome).check,
    }
    selected = [module for module in modules if module.path in program.index.layout.selected]
    for name in checks:
        started = time.perf_counter()
        for module in modules if name == "aliasing" else selected:
            try:
                checkers[name](module)
            except RecursionError:
                outcome.skipped.append((module.path, f"is too deeply nested for '{name}'"))
            except Exception as error:  # our own fault must not cost the user the other files
                reason = f"stopped '{name}' with a fault in mtpcheck: {error!r}"
                outcome.skipped.append((module.path, reason))
        outcome.seconds[name] = time.perf_counter() - started
    return outcome
