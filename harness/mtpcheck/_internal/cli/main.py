"""The entry point. It runs the chosen command, and turns errors and signals into exit statuses."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

from mtpcheck import __version__
from mtpcheck._internal.cli import (
    bisect,
    compare,
    doctor,
    faults,
    nightly,
    replay,
    report,
    run,
    scan,
    setup,
)
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.files import MAX_NESTING, cache_dir
from mtpcheck._internal.report.text import printable

_EXAMPLES = """examples:
  mtpcheck run
  mtpcheck scan ./FastDeploy
  mtpcheck run ./vllm --python ~/envs/vllm/bin/python

Each command has its own --help. In an engine's repository, `pytest --mtpcheck=.` runs the checks
as tests."""
#: argparse accepts any prefix that only one option has. These prefixes worked in a release, and an
#: option that was added later would make them ambiguous.
_RELEASED_ABBREVIATIONS = {
    "run": {"--s": "--seed"},
    "replay": {"--t": "--timeout", "--p": "--python"},
    "compare": {"--prom": "--prompts", "--promp": "--prompts", "--prompt": "--prompts"},
    "nightly": {"--a": "--allow-skip", "--n": "--new-norm"},
}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mtpcheck",
        description="Find multi-token prediction bugs in inference engines.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"mtpcheck {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in (
        run,
        scan,
        replay,
        bisect,
        compare,
        doctor,
        nightly,
        faults,
        report,
        setup,
    ):
        command.register(commands)
    for name, abbreviations in _RELEASED_ABBREVIATIONS.items():
        # argparse has no public way to give an option a name that --help does not list.
        options = commands.choices[name]._option_string_actions
        options |= {short: options[full] for short, full in abbreviations.items()}
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # The stream was closed before Python started.
            setattr(sys, name, Path(os.devnull).open("w"))  # noqa: SIM115
    try:
        return _run_command(make_parser().parse_args(argv))
    except BrokenPipeError:  # The reader has gone, as under `| head`.
        _discard(sys.stdout)
        return 141
    except (UsageError, OSError) as error:  # Status 1 would say that the engine has a bug.
        return _fail(f"error: {error}", 2)
    except RecursionError:
        return _fail(f"error: an input is nested too deeply; the limit is {MAX_NESTING} levels", 2)
    except KeyboardInterrupt:
        return _fail("interrupted", 130)


def _fail(message: str, status: int) -> int:
    for stream, text in ((sys.stdout, ""), (sys.stderr, printable(f"mtpcheck: {message}\n"))):
        try:
            print(text, end="", file=stream, flush=True)
        except OSError:
            _discard(stream)
    return status


def _discard(stream: TextIO) -> None:
    """Send what is left to nowhere, so that Python's flush at exit does not fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _run_command(args: argparse.Namespace) -> int:
    # Hypothesis would otherwise leave its files in the user's folder.
    os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", str(cache_dir() / "hypothesis"))
    if isinstance(sys.stdout, io.TextIOWrapper):  # The locale may lack some characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    # A cancelled CI job or a closed terminal is handled like Ctrl-C, so that results are kept.
    stop_signals = [signal.SIGTERM, signal.SIGHUP] if os.name == "posix" else []
    old_handlers = {
        number: signal.signal(number, signal.default_int_handler)
        for number in stop_signals
        if signal.getsignal(number) is not signal.SIG_IGN  # nohup ignores SIGHUP on purpose.
    }
    try:
        status: int = args.execute(args)
        sys.stdout.flush()
    finally:
        for number, handler in old_handlers.items():
            signal.signal(number, handler)
    return status
