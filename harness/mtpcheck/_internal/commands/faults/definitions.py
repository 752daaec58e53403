"""Loads the catalogue of faults, and injects a fault into a scratch copy of an engine."""

import shutil
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.results.records import from_json


@dataclass(frozen=True)
class Edit:
    """Replaces the only occurrence of `old` in a file, whose path is relative to the package."""

    file: str
    old: str
    new: str


@dataclass(frozen=True)
class Fault:
    """A realistic bug, as a few small edits to the reference engine."""

    name: str
    family: str
    mistake: str  # what the edits get wrong, in words
    modelled_on: str  # a public report, fix or line of source with a mistake of this kind
    expected: tuple[str, ...]  # the checks that must catch it; the checks never see this field
    edits: tuple[Edit, ...]


def load_faults(only: Iterable[str] = ()) -> list[Fault]:
    """Load the faults that `only` names, or else the whole catalogue."""
    faults = []
    for path in sorted(Path(__file__).with_name("catalogue").glob("*.toml")):
        data = tomllib.loads(path.read_text(encoding="utf-8"))
        faults += [from_json(Fault, {**row, "family": data["family"]}) for row in data["faults"]]
    wanted = set(only)
    if unknown := wanted - {fault.name for fault in faults}:
        raise UsageError(f"no fault is named {', '.join(sorted(unknown))}; see --list")
    return [fault for fault in faults if fault.name in wanted or not wanted]


def inject(edits: Iterable[Edit], package: Path, root: Path) -> Path:
    """Copy an engine's package into `root`, and make the edits there. Returns the copy."""
    copy = Path(shutil.copytree(package, root / package.name))
    for edit in edits:
        path = copy / edit.file
        text = path.read_text(encoding="utf-8")
        if text.count(edit.old) != 1:
            raise UsageError(f"{edit.file} has {text.count(edit.old)} of {edit.old!r}, not one")
        path.write_text(text.replace(edit.old, edit.new), encoding="utf-8")
        # Python could take this file's old bytecode for current. The other files keep theirs.
        for stale in path.parent.glob(f"__pycache__/{path.stem}.*"):
            stale.unlink()
    return copy
