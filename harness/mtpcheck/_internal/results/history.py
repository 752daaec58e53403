"""Stores the results of `mtpcheck nightly`, so that later nights can be compared with them.

A history is a folder with one file for each night. A file is written once and never changed.
"""

import json
import secrets
import tempfile
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from mtpcheck import __version__
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.files import write_atomically
from mtpcheck._internal.results.model import Finding, Run
from mtpcheck._internal.results.records import read_record

SCHEMA = 1
_MAX_NIGHTS_READ = 60


@dataclass(frozen=True)
class Night:
    """One run of the nightly job: a `Run` for the GPU tests, and one for each engine."""

    started: str
    runs: list[Run]
    #: The GPU's or CPU's name. Speed is compared only between nights on the same kind of machine.
    machine: str = ""
    #: If set, later nights' measurements are not compared with any night before this one.
    new_norm: bool = False


class History:
    """A folder of nights."""

    def __init__(self, folder: Path) -> None:
        """Create the folder at once, so that an unwritable one is refused before any check runs."""
        self.folder = folder
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise UsageError(f"cannot keep a history in {folder}: {error.strerror}") from error

    def nights(self) -> list[Night]:
        """Read the most recent nights, oldest first."""
        files = sorted(self.folder.glob("night-*.json"))[-_MAX_NIGHTS_READ:]
        return [read_record(Night, file, "night of a history", SCHEMA) for file in files]

    def add(self, night: Night) -> Path:
        """Store a night, and return its file.

        The file's name has a random suffix, so jobs that share the folder need no lock.
        """
        stamp = "".join(filter(str.isdigit, night.started))[:14]
        path = self.folder / f"night-{stamp[:8]}-{stamp[8:]}-{secrets.token_hex(2)}.json"
        stored = replace(night, runs=[_without_details(run) for run in night.runs])
        document = {"schema": SCHEMA, "mtpcheck": __version__, **asdict(stored)}
        try:
            write_atomically(path, json.dumps(document, indent=1) + "\n")
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}") from error
        return path


def _without_details(run: Run) -> Run:
    """Drop what only the night's own report shows. Replay files stay in that report's folder."""
    checks = [replace(check, mixes=None) for check in run.checks]
    gate = run.gate and replace(
        run.gate,
        fixed=tuple(map(_brief, run.gate.fixed)),
        not_rechecked=tuple(map(_brief, run.gate.not_rechecked)),
        patch=tuple(replace(file, listings=()) for file in run.gate.patch),
    )
    findings = list(map(_brief, run.findings))
    return replace(run, checks=checks, findings=findings, unreached=[], gate=gate)


def _brief(finding: Finding) -> Finding:
    return replace(finding, picture=None, replay=None, traceback=None, trace=None, suspects=())
