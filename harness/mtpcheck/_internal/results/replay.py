"""Reads and writes replay files, from which `mtpcheck replay` reproduces a finding."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from mtpcheck._internal.results.model import EngineInfo, Finding
from mtpcheck._internal.results.records import read_record

#: The format version that this release writes, and the newest that it reads.
SCHEMA = 1


@dataclass(frozen=True)
class EngineChoice:
    """The command-line arguments that select an engine and configure it."""

    engine: str = "reference"
    python: str | None = None
    model: str | None = None
    device: str | None = None
    args: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Origin:
    """Says which engine showed a finding, in terms that hold on any machine."""

    name: str
    version: str | None = None
    commit: str | None = None
    #: The faults of the catalogue that were injected into the engine.
    faults: tuple[str, ...] = ()

    @classmethod
    def of(cls, engine: EngineInfo | None) -> "Origin | None":
        return cls(engine.name, engine.version, engine.commit) if engine else None


@dataclass(frozen=True)
class Replay:
    """A finding, the scenario that produced it, and the engine on which it was found."""

    finding: Finding
    #: The scenario as JSON. Its type is that of the law which `finding.check` names.
    scenario: dict[str, Any]
    found_on: EngineChoice = field(default_factory=EngineChoice)
    origin: Origin | None = None


def dump_replay(replay: Replay) -> str:
    return json.dumps({"schema": SCHEMA, **asdict(replay)}, indent=2) + "\n"


def load_replay(path: Path) -> Replay:
    return read_record(Replay, path, "replay file", SCHEMA)
