"""`mtpcheck report`: stored results of several engines, shards and nights on one page."""

from collections.abc import Sequence
from pathlib import Path

from mtpcheck._internal.commands.run_folder import RunFolder
from mtpcheck._internal.report.board import Board
from mtpcheck._internal.results.model import Run
from mtpcheck._internal.results.result_file import load_run
from mtpcheck._internal.results.shards import is_superseded, started_at


def merge_results(
    paths: Sequence[Path], out: Path | None, earlier: Sequence[Path] = ()
) -> tuple[Path, Board]:
    """Returns the page, and what it shows.

    Of `paths`, those that a later one supersedes count as earlier too.
    """
    given = _load(paths)
    past = list(_load(earlier).values())
    latest = []
    for file, run in given.items():
        if is_superseded(run, given.values()):
            past.append(run)
        else:
            latest.append((run, file.parent))
    if all(map(started_at, past)):  # otherwise they are in the order given
        past.sort(key=lambda run: started_at(run) or 0)
    folder = RunFolder(out)
    return folder.page, folder.show(latest, past)


def _load(paths: Sequence[Path]) -> dict[Path, Run]:
    """`reports/latest` is about to point at the new folder, so links are followed first."""
    runs = [(load_run(file), file) for path in paths for file in _results_at(path)]
    return {file.resolve(): run for run, file in runs}


def _results_at(path: Path) -> list[Path]:
    """The folder of a night, or of a pytest session, has its results one level down."""
    if not path.is_dir():
        return [path]
    own = path / "result.json"
    return [own] if own.exists() else sorted(path.glob("*/result.json")) or [own]
