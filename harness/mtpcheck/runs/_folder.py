"""The folder of one run: result, page, JUnit file, replay files and the worker's log."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from itertools import count
from pathlib import Path

from mtpcheck._errors import UsageError
from mtpcheck._files import write_atomically
from mtpcheck.report._html import render_html
from mtpcheck.report._junit import render_junit
from mtpcheck.results._json import dump_run
from mtpcheck.results._model import Run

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

    def show(self, runs: Sequence[tuple[Run, Path]], earlier: Sequence[Run] = ()) -> None:
        """Write the page and the JUnit file. Each run comes with the folder of its result.

        `earlier` are the runs of past nights, of any engine, oldest first.
        """
        self.write("junit.xml", render_junit([run for run, _ in runs]))
        self.write(self.page.name, render_html(runs))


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
