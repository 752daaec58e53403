"""The arguments of `mtpcheck scan`."""

import argparse
from pathlib import Path

from mtpcheck.cli._options import Commands, check_names
from mtpcheck.results._model import SOURCE_CHECKS


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "scan",
        help="check an engine's source, without running it",
        description="Check source code, without importing or running it.",
    )
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="a folder or a file")
    parser.add_argument(
        "--checks",
        type=check_names(SOURCE_CHECKS),
        default=SOURCE_CHECKS,
        metavar="A,B",
        help=f"some of {', '.join(SOURCE_CHECKS)} (default: all)",
    )
    parser.add_argument("--format", choices=("text", "json"), default="text")
    parser.add_argument("--callee", metavar="NAME", help="list every call of a function or class")
    parser.add_argument("--no-cache", action="store_true", help="neither read nor write the cache")
    parser.set_defaults(execute=_execute)


def _execute(args: argparse.Namespace) -> int:
    from mtpcheck.runs._scan import ScanRequest, run_scan

    return run_scan(
        ScanRequest(args.paths, args.checks, args.format, not args.no_cache, args.callee)
    )
