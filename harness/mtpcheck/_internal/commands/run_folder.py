"""Writes a run's output folder: its result, reports, replay files and the worker's log."""

import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Self

from mtpcheck._internal.commands.folder_lock import FolderLock, lock_folder
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.files import write_atomically
from mtpcheck._internal.report.dashboard import Dashboard
from mtpcheck._internal.report.html import is_report_page, render_html
from mtpcheck._internal.report.junit import render_junit
from mtpcheck._internal.report.lcov import render_lcov
from mtpcheck._internal.report.markdown import render_markdown
from mtpcheck._internal.results.model import CHECKS, Run
from mtpcheck._internal.results.replay import dump_replay, load_replay
from mtpcheck._internal.results.result_file import dump_run

_REPORTS = Path("reports")
_LCOV = "lcov.info"
_RUN_FILES = (
    "result.json",
    "worker.log",
    "revision.log",
    _LCOV,
    "summary.md",
    "junit.xml",
    "index.html",
)
_REPLAY_NAME = re.compile(rf"({'|'.join(CHECKS)})-\d+\.json")


class FolderInUseError(UsageError):
    """Another process is writing its results into the folder."""


class RunFolder:
    """The output folder of one command: `--out`, or else a new folder under `reports/`.

    No other process can open it until this object is closed or dropped.
    """

    def __init__(self, chosen: Path | None, *, keep_run: bool = False, wait: bool = False) -> None:
        """Claim the folder at once, so that a bad one is refused before any check runs.

        What an earlier command wrote there is removed. With `keep_run`, a result and its replay
        files stay, so that a report can be made of them. With `wait`, a folder that is in use is
        waited for.
        """
        try:
            self.path = chosen or _new_folder()
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock: FolderLock | None = lock_folder(self.path, wait)
            tempfile.TemporaryFile(dir=self.path).close()
            self._remove_earlier_files(keep_run)
        except BlockingIOError:
            raise FolderInUseError(
                f"another mtpcheck run is writing to {self.path}. "
                "Wait until it has ended, or choose another output folder."
            ) from None
        except OSError as error:
            raise UsageError(f"cannot write to {chosen or _REPORTS}: {error.strerror}") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._lock = None

    def _remove_earlier_files(self, keep_run: bool) -> None:
        replays = list(self.path.glob("replays/result-*/*.json"))
        if not keep_run:
            replays += self.path.glob("replays/*.json")
        files = [file for file in replays if _REPLAY_NAME.fullmatch(file.name)]
        if is_report_page(self.page):  # Otherwise a file of such a common name is not mtpcheck's.
            files += [self.path / name for name in ([_LCOV] if keep_run else _RUN_FILES)]
        for file in files:
            file.unlink(missing_ok=True)

    @property
    def log(self) -> Path:
        return self.path / "worker.log"

    @property
    def page(self) -> Path:
        return self.path / "index.html"

    def write(self, name: str, content: str) -> None:
        try:
            write_atomically(self.path / name, content)
        except OSError as error:
            raise UsageError(f"cannot write {self.path / name}: {error.strerror}") from error

    def save(self, run: Run) -> None:
        """Write a run's `result.json` and its reports."""
        self.write("result.json", dump_run(run))
        self.write_reports([(run, self.path)])

    def write_reports(
        self, runs: Sequence[tuple[Run, Path]], earlier: Sequence[Run] = ()
    ) -> Dashboard:
        """Write the HTML page, the JUnit file, the Markdown summary and any line coverage.

        Each of `runs` is paired with the folder that holds its result. `earlier` has the past runs
        of all the engines, oldest first.
        """
        relocated = [
            self._relocate_replays(run, folder, number)
            for number, (run, folder) in enumerate(runs, 1)
        ]
        dashboard = Dashboard(relocated, earlier)
        self.write("junit.xml", render_junit(dashboard.runs))
        if coverage := render_lcov(dashboard.runs):
            self.write(_LCOV, coverage)
        self.write("summary.md", render_markdown(dashboard))
        self.write(self.page.name, render_html(dashboard))
        return dashboard

    def _relocate_replays(self, run: Run, folder: Path, number: int) -> Run:
        """Make a run's replay paths relative to this folder, copying in the files from outside."""
        target, source = self.path.resolve(), folder.resolve()
        if source == target:
            return run

        def relocate(name: str) -> str | None:
            if source.is_relative_to(target):
                return (source.relative_to(target) / name).as_posix()
            try:
                content = dump_replay(load_replay(source / name))
            except UsageError:  # the result came without its replay files
                return None
            copy = f"replays/result-{number}/{Path(name).name}"
            self.write(copy, content)
            return copy

        findings = [replace(f, replay=f.replay and relocate(f.replay)) for f in run.findings]
        return replace(run, findings=findings)


def _new_folder() -> Path:
    """Create a folder named after the current time, and point `reports/latest` at it."""
    _REPORTS.mkdir(exist_ok=True)
    stamp = datetime.now().strftime("%Y%m%d-%H%M%S")
    for number in count(1):
        folder = _REPORTS / (stamp if number == 1 else f"{stamp}-{number}")
        with suppress(FileExistsError):
            folder.mkdir()
            break
    latest = _REPORTS / "latest"
    with suppress(OSError):  # the link is a convenience, and some file systems have no symlinks
        if latest.is_symlink():
            latest.unlink()
        latest.symlink_to(folder.name)
    return folder
