"""Writes a run as `result.json`, and reads it back."""

import json
from dataclasses import asdict
from pathlib import Path

from mtpcheck import __version__
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.results.model import Run
from mtpcheck._internal.results.records import from_json, read_versioned

SCHEMA = 1


def dump_run(run: Run) -> str:
    return json.dumps({"schema": SCHEMA, "mtpcheck": __version__, **asdict(run)}, indent=2) + "\n"


def load_run(path: Path) -> Run:
    """Read a result. Raises UsageError if it is missing, damaged or of a newer format."""
    data = read_versioned(path, "result", SCHEMA)
    try:
        if "checks" not in data or "findings" not in data:
            raise ValueError("it lacks 'checks' or 'findings'")
        return from_json(Run, data)
    except ValueError as error:
        raise UsageError(f"{path} is not a valid result: {error}") from None
