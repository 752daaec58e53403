"""The arguments that name an engine and say how to run it."""

import argparse
import json
import math
from pathlib import Path
from typing import Any

from mtpcheck._internal.results.replay import EngineChoice

PROFILES = ("quick", "ci", "nightly")
ENGINE_HELP = (
    "reference; the root of a checkout or unpacked wheel; an installed engine (vllm, fastdeploy); "
    "vllm@RELEASE or fastdeploy@COMMIT, which are set up in the cache; or a server's URL"
)
MODEL_HELP = (
    "a checkpoint's folder or hub name; or tiny:ARCH or tiny:CONFIG.json, for a seeded tiny model "
    "of that architecture; or default, for the default model alone (without this option, ci and "
    "nightly add tiny models of other kinds)"
)
_PYTHON_LITERALS = {"True": "true", "False": "false", "None": "null"}


def add_engine(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("engine", nargs="?", default="reference", metavar="ENGINE", help=ENGINE_HELP)
    add_python(parser)
    add("--model", metavar="M", help=MODEL_HELP)
    add("--device", metavar="D", help="cpu or gpu (default: cpu)")
    add("--engine-arg", type=engine_setting, action="append", default=[], metavar="K=V",
        help="a setting of the engine; may be repeated")  # fmt: skip


def engine_choice(args: argparse.Namespace) -> EngineChoice:
    return EngineChoice(args.engine, args.python, args.model, args.device, dict(args.engine_arg))


def add_python(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--python", metavar="PY", help="the interpreter that imports the engine")


def add_profile_and_seed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--profile", choices=PROFILES, default="ci", help="how long to search (default: ci)"
    )
    parser.add_argument(
        "--seed", type=int, default=0, metavar="N", help="the seed of the search (default: 0)"
    )


def add_out(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="the folder for the result and the report (default: a new one in reports/)",
    )


def add_timeout(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--timeout",
        type=seconds,
        default=60.0,
        metavar="SECONDS",
        help="the time after which a scenario counts as hung; the engine's start gets ten times "
        "that (default: 60)",
    )


def add_jobs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--jobs",
        type=job_count,
        metavar="N",
        help="scenarios to run at once on a CPU, at most one on each core; it does not change the "
        "result (default: up to 4, or 1 with --model)",
    )


def job_count(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of jobs, such as 1 or 4")
    return int(text)


def engine_setting(text: str) -> tuple[str, Any]:
    """Parse `K=V`. The value is read as JSON if it is valid JSON, and otherwise as a string."""
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    try:
        return name, json.loads(_PYTHON_LITERALS.get(value, value))
    except ValueError:
        return name, value


def seconds(text: str) -> float:
    return _positive(text, "seconds")


def minutes(text: str) -> float:
    return _positive(text, "minutes")


def _positive(text: str, unit: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not number > 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of {unit}")
    return number
