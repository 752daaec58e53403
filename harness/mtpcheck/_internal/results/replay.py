"""A replay file: one scenario, the finding that it showed, and the engine that showed it."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from mtpcheck._internal.results.model import Finding
from mtpcheck._internal.results.records import read_record

SCHEMA = 1


@dataclass(frozen=True)
class EngineChoice:
    """An engine as the command line names it."""

    engine: str = "reference"
    python: str | None = None
    model: str | None = None
    device: str | None = None
    args: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Replay:
    finding: Finding
    scenario: dict[str, Any]
    found_on: EngineChoice = field(default_factory=EngineChoice)


def dump_replay(replay: Replay) -> str:
    return json.dumps({"schema": SCHEMA, **asdict(replay)}, indent=2) + "\n"


def load_replay(path: Path) -> Replay:
    return read_record(Replay, path, "replay file", SCHEMA)
