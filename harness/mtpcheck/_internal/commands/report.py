"""`mtpcheck report`: puts the stored results of several engines, shards and nights on one page."""

import posixpath
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from mtpcheck._internal.commands.run_folder import RunFolder
from mtpcheck._internal.report.dashboard import Dashboard
from mtpcheck._internal.report.github import annotations_text
from mtpcheck._internal.report.sarif import sarif_text
from mtpcheck._internal.results.confirmed import merge_confirmed
from mtpcheck._internal.results.model import SCENARIO_FILE, Finding, Note, Run, Suspect
from mtpcheck._internal.results.result_file import load_run
from mtpcheck._internal.results.shards import is_superseded, start_time

_Located = TypeVar("_Located", Finding, Note, Suspect)


def merge_results(
    paths: Sequence[Path], out: Path | None, earlier: Sequence[Path] = ()
) -> tuple[Path, Dashboard]:
    """Write one report for all the results. Returns the path of its page, and its dashboard.

    A result in `paths` that a later one supersedes is treated as if it were in `earlier`.
    """
    given = _load_results(paths)
    past = list(_load_results(earlier).values())
    latest = []
    for file, run in given.items():
        if is_superseded(run, given.values()):
            past.append(run)
        else:
            latest.append((run, file.parent))
    if all(map(start_time, past)):  # otherwise they stay in the order given
        past.sort(key=lambda run: start_time(run) or 0)
    with RunFolder(out, keep_run=True) as folder:
        return folder.page, folder.write_reports(latest, past)


def format_results(paths: Sequence[Path], output_format: str) -> tuple[str, int]:
    """Return the latest results' findings as "sarif" or as "github", and their exit status."""
    given = _load_results(paths).values()
    dashboard = Dashboard([run for run in given if not is_superseded(run, given)])
    joined = Run()
    for run in map(merge_confirmed, dashboard.runs):
        folder = run.engine.folder if run.engine else ""
        joined.findings += [_within(folder, finding) for finding in run.findings]
        joined.checks += run.checks
        joined.gate = joined.gate or run.gate
    render = sarif_text if output_format == "sarif" else annotations_text
    return render(joined), dashboard.status


def _within(folder: str, finding: Finding) -> Finding:
    """Code hosts expect paths from the top of the repository, of which `folder` is the engine's."""

    def moved(located: _Located) -> _Located:
        return (
            replace(located, path=posixpath.join(folder, located.path)) if located.path else located
        )

    notes, suspects = (
        tuple(note if note.label == SCENARIO_FILE else moved(note) for note in finding.notes),
        tuple(map(moved, finding.suspects)),
    )
    return replace(moved(finding), notes=notes, suspects=suspects)


def _load_results(paths: Sequence[Path]) -> dict[Path, Run]:
    """Load the results, keyed by their real paths.

    Symlinks must be resolved now, because `reports/latest` is about to point at the new report.
    """
    runs = [(load_run(file), file) for path in paths for file in _result_files(path)]
    return {file.resolve(): run for run, file in runs}


def _result_files(path: Path) -> list[Path]:
    """The result files that a command-line argument stands for.

    A run's folder has one. The folder of a night or of a pytest session has one in each subfolder.
    """
    if not path.is_dir():
        return [path]
    result = path / "result.json"
    if result.exists():
        return [result]
    # If there is none at all, loading the missing file gives the error message.
    return sorted(path.glob("*/result.json")) or [result]
