"""The folder of one run: result, page, summary, JUnit file, replay files and the worker's log."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from itertools import count
from pathlib import Path

from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.files import write_atomically
from mtpcheck._internal.report.board import Board
from mtpcheck._internal.report.html import render_html
from mtpcheck._internal.report.junit import render_junit
from mtpcheck._internal.report.markdown import render_markdown
from mtpcheck._internal.results.model import Run
from mtpcheck._internal.results.replay import dump_replay, load_replay
from mtpcheck._internal.results.result_file import dump_run

_REPORTS = Path("reports")


class RunFolder:
    def __init__(self, chosen: Path | None) -> None:
        """Make the folder now, so that one that cannot be written is refused before any work."""
        try:
            self.path = chosen or _new_folder()
            self.path.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.path).close()
        except OSError as error:
            raise UsageError(f"cannot write to {chosen or _REPORTS}: {error.strerror}") from error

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
        self.write("result.json", dump_run(run))
        self.show([(run, self.path)])

    def show(self, runs: Sequence[tuple[Run, Path]], earlier: Sequence[Run] = ()) -> Board:
        """Write the page, the JUnit file and the summary. Each run comes with its result's folder.

        `earlier` are the runs of past nights, of any engine, oldest first.
        """
        here = [self._adopted(run, folder, number) for number, (run, folder) in enumerate(runs, 1)]
        board = Board(here, earlier)
        self.write("junit.xml", render_junit(board.runs))
        self.write("summary.md", render_markdown(board))
        self.write(self.page.name, render_html(board))
        return board

    def _adopted(self, run: Run, folder: Path, number: int) -> Run:
        """The run with its replay files named from this folder. Those outside it are copied in."""
        own, theirs = self.path.resolve(), folder.resolve()
        if own == theirs:
            return run

        def adopt(name: str) -> str | None:
            if theirs.is_relative_to(own):
                return (theirs.relative_to(own) / name).as_posix()
            try:
                content = dump_replay(load_replay(theirs / name))
            except UsageError:  # the result came without its replay files
                return None
            copy = f"replays/result-{number}/{Path(name).name}"
            self.write(copy, content)
            return copy

        findings = [replace(f, replay=f.replay and adopt(f.replay)) for f in run.findings]
        return replace(run, findings=findings)


def _new_folder() -> Path:
    """A folder named for the time, with `reports/latest` pointing at it."""
    _REPORTS.mkdir(exist_ok=True)
    stamp = datetime.now().strftime("%Y%m%d-%H%M%S")
    for number in count(1):
        folder = _REPORTS / (stamp if number == 1 else f"{stamp}-{number}")
        with suppress(FileExistsError):
            folder.mkdir()
            break
    latest = _REPORTS / "latest"
    with suppress(OSError):  # the link is a convenience, and some file systems have none
        if latest.is_symlink():
            latest.unlink()
        latest.symlink_to(folder.name)
    return folder
