"""`mtpcheck report`: stored results on one page."""

from collections.abc import Sequence
from pathlib import Path

from mtpcheck.results._json import load_run
from mtpcheck.runs._folder import RunFolder


def merge_results(paths: Sequence[Path], out: Path | None) -> tuple[Path, int]:
    """Returns the page, and the worst exit status. A stopped run has no verdict."""
    files = [path / "result.json" if path.is_dir() else path for path in paths]
    # `reports/latest` is about to point at the new folder, so links are followed first.
    runs = [(load_run(file), file.resolve().parent) for file in files]
    folder = RunFolder(out)
    folder.show(runs)
    if any(run.errors for run, _ in runs):
        return folder.page, 1
    return folder.page, 3 if any(run.exit_status() for run, _ in runs) else 0
