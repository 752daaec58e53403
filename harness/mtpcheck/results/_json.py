"""A run as `result.json`."""

import json
from dataclasses import asdict

from mtpcheck import __version__
from mtpcheck.results._model import Run

SCHEMA = 1


def dump_run(run: Run) -> str:
    return json.dumps({"schema": SCHEMA, "mtpcheck": __version__, **asdict(run)}, indent=2) + "\n"
