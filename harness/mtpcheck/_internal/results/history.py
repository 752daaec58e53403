"""Earlier nights: a folder with one file for each, which is written once and never changed."""

import json
import secrets
import tempfile
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from mtpcheck import __version__
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.files import write_atomically
from mtpcheck._internal.results.model import Run
from mtpcheck._internal.results.records import read_record

SCHEMA = 1
_NIGHTS_READ = 60


@dataclass(frozen=True)
class Night:
    started: str
    runs: list[Run]
    machine: str = ""  # speed is compared only on a like one
    #: Whether later nights are held against this one and those after it, and no earlier one.
    new_norm: bool = False


class History:
    def __init__(self, folder: Path) -> None:
        """Make the folder now, so that one that cannot be written is refused before any work."""
        self.folder = folder
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise UsageError(f"cannot keep a history in {folder}: {error.strerror}") from error

    def nights(self) -> list[Night]:
        """The latest ones, oldest first."""
        files = sorted(self.folder.glob("night-*.json"))[-_NIGHTS_READ:]
        return [read_record(Night, file, "night of a history", SCHEMA) for file in files]

    def add(self, night: Night) -> Path:
        """Jobs that share the folder need no lock, as no two write one name."""
        stamp = "".join(filter(str.isdigit, night.started))[:14]
        path = self.folder / f"night-{stamp[:8]}-{stamp[8:]}-{secrets.token_hex(2)}.json"
        stored = replace(night, runs=[_slim(run) for run in night.runs])
        document = {"schema": SCHEMA, "mtpcheck": __version__, **asdict(stored)}
        try:
            write_atomically(path, json.dumps(document, indent=1) + "\n")
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}") from error
        return path


def _slim(run: Run) -> Run:
    """Without what only tonight's report shows. A replay file stays in that report's folder."""
    findings = [replace(f, picture=None, replay=None, traceback=None) for f in run.findings]
    checks = [replace(check, mixes=None) for check in run.checks]
    return replace(run, checks=checks, findings=findings, unreached=[])
