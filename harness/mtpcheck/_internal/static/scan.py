"""The entry point of the source checks."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from mtpcheck._internal.results.model import Run
from mtpcheck._internal.results.source_tree import SourceTree
from mtpcheck._internal.static.assemble import Scan, assemble
from mtpcheck._internal.static.incremental.batches import Batches
from mtpcheck._internal.static.index.cache import Cache
from mtpcheck._internal.static.index.discover import Snapshot, absolute, discover
from mtpcheck._internal.static.infer.program import read_program
from mtpcheck._internal.static.parallel import bulk_allocation
from mtpcheck._internal.static.rules.hidden_warnings import without_doubtful_warnings
from mtpcheck._internal.static.settings import find_settings


def scan(
    paths: Sequence[Path],
    checks: Sequence[str],
    *,
    root: Path | None = None,
    use_cache: bool = True,
    progress: Callable[[str], None] | None = None,
    all_warnings: bool = False,
) -> Run:
    """Check the Python under `paths`. The paths of findings are relative to `root`."""
    scanner = Scanner(paths, root=root, use_cache=use_cache, progress=progress)
    run = scanner.scan(checks).run
    return run if all_warnings else scanner.shown(run)


class Scanner:
    """Scans some paths with their project's settings. Raises UsageError if there is no Python."""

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
        self.settings = find_settings(paths[0])
        selected = frozenset(path for path in layout.selected if not self.settings.excludes(path))
        self.layout = replace(layout, selected=selected, excluded=layout.selected - selected)
        self._given = [absolute(path) for path in paths]
        self._use_cache = use_cache
        self._progress = progress or (lambda text: None)

    def covers(self, path: str) -> bool:
        """Whether findings in a file are reported, or would be if the file existed."""
        file = absolute(self.root / path)
        if str(file) in self.layout.selected:
            return True
        is_inside = any(file.is_relative_to(given) for given in self._given)
        return is_inside and not os.path.lexists(file) and not self.settings.excludes(str(file))

    def tree(self, past: Snapshot | None = None) -> SourceTree:
        """The files as they are now, or as they were, for pairing findings with earlier ones."""
        return SourceTree(self.root, self.covers, past.contents if past else None)

    def shown(self, run: Run) -> Run:
        """A run without the warnings that are seldom real, unless the settings ask for all."""
        return run if self.settings.all_warnings else without_doubtful_warnings(run)

    def scan(
        self,
        checks: Sequence[str],
        *,
        record: Callable[[str], bool] | None = None,
        past: Snapshot | None = None,
    ) -> Scan:
        """Run some checks. The result has every warning.

        `record` selects, by name, the callees whose calls are listed in the result. `past` scans an
        earlier revision in place of the files on disk.
        """
        layout, contents = (past.layout, past.contents) if past else (self.layout, {})
        with bulk_allocation():
            cache = Cache(self._use_cache)
            program = read_program(layout, self.root, cache, self._progress, contents)
            total = Batches(program, checks, cache, record).check(self._progress)
            return assemble(program.index, total, checks, self.settings)


def _default_root(paths: Sequence[Path]) -> Path:
    """The folder to which the paths of findings are relative.

    That is the given folder if there is just one, else the working folder if it holds all the
    paths, else their common parent.
    """
    given = [absolute(path) for path in paths]
    if len(given) == 1 and given[0].is_dir():
        return given[0]
    if all(path.is_relative_to(Path.cwd()) for path in given):
        return Path.cwd()
    return Path(os.path.commonpath([path if path.is_dir() else path.parent for path in given]))
