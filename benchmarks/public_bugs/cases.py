"""Reads the cases of cases.toml, and puts their bugs into a copy of an engine."""

import re
import subprocess
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mtpcheck._internal.install.sources import git_directory
from mtpcheck._internal.results.model import Run
from mtpcheck._internal.results.records import from_json


class DoesNotApplyError(Exception):
    """A case's change does not fit its engine."""


@dataclass(frozen=True)
class Edit:
    """Replaces the one match of a regular expression in a file."""

    file: str
    pattern: str
    replacement: str

    def edited_text(self, root: Path) -> str:
        text, matches = re.subn(self.pattern, self.replacement, (root / self.file).read_text())
        if matches != 1:
            raise DoesNotApplyError(f"{self.file} has {matches} matches of {self.pattern}")
        compile(text, self.file, "exec")
        return text


@dataclass(frozen=True)
class Case:
    """A public bug. It has exactly one of `edits`, `revert` and `finding`."""

    #: The project, and the number of the report or the commit of the fix.
    name: str
    engine: str
    bug: str
    #: What makes the bug show.
    shows: str
    #: Whether the bug was seen in a run of this engine, or only follows from reading the source.
    liveness: Literal["read", "shown"] = "read"
    needs_gpu: bool = False
    #: Whether a check was written or changed for this bug before its first result was recorded.
    tuned: bool = False
    #: Whether it could not run before it was tuned to. Its first try then counts as a miss.
    could_not_run: bool = False
    edits: tuple[Edit, ...] = ()
    #: The folders in which the commit of the fix is reverted.
    revert: tuple[str, ...] = ()
    #: For a release that has the bug as it is, the check and the rule that must report it.
    finding: str = ""

    def __post_init__(self) -> None:
        if sum(map(bool, (self.edits, self.revert, self.finding))) != 1:
            raise ValueError(f"{self.name} needs exactly one of edits, revert and finding")

    def caught_by(self, run: Run) -> list[str]:
        """Under `--since` any error is new. A release's other bugs do not count for this one."""
        errors = {f"{finding.check}/{finding.rule}" for finding in run.errors}
        return sorted(errors & {self.finding} if self.finding else errors)

    def apply(self, root: Path, *, dry_run: bool = False) -> None:
        """Put the bug into the engine under `root`. A dry run writes nothing."""
        for edit in self.edits:
            text = edit.edited_text(root)
            if not dry_run:
                (root / edit.file).write_text(text)
        if self.revert:
            project, _, commit = self.name.partition("-")
            history = ["git", f"--git-dir={git_directory(project)}"]
            diff = subprocess.check_output(
                [*history, "diff", commit, f"{commit}~", "--", *self.revert]
            )
            command = ["git", "apply", *(["--check"] if dry_run else [])]
            done = subprocess.run(command, input=diff, cwd=root, capture_output=True)
            if done.returncode:
                raise DoesNotApplyError(done.stderr.decode().strip())


def load_cases() -> dict[str, Case]:
    tables = tomllib.loads(Path(__file__).with_name("cases.toml").read_text())
    return {name: from_json(Case, table | {"name": name}, name) for name, table in tables.items()}
