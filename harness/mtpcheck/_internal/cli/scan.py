"""The arguments of `mtpcheck scan`."""

import argparse
from pathlib import Path

from mtpcheck._internal.cli.options import Subparsers, check_names
from mtpcheck._internal.results.model import SOURCE_CHECKS

_EXAMPLES = """examples:
  mtpcheck scan path/to/FastDeploy
  mtpcheck scan . --since origin/main --format github
  mtpcheck scan . --baseline known.json --update-baseline
  mtpcheck scan . --callee compute_logits"""


def register(commands: Subparsers) -> None:
    parser = commands.add_parser(
        "scan",
        help="check an engine's source, without running it",
        description="Check source code, without importing or running it.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "paths", nargs="+", type=Path, metavar="PATH", help="a folder or a file to check"
    )
    parser.add_argument(
        "--checks",
        type=check_names(SOURCE_CHECKS),
        metavar="A,B",
        help=f"some of {', '.join(SOURCE_CHECKS)} (default: all)",
    )
    parser.add_argument(
        "--format",
        choices=("text", "json", "sarif", "github"),
        default="text",
        help="how to print the findings (default: text)",
    )
    parser.add_argument(
        "--baseline",
        type=Path,
        metavar="FILE",
        help="a file of known findings, which do not fail the scan",
    )
    parser.add_argument("--no-cache", action="store_true", help="neither read nor write the cache")
    parser.add_argument(
        "--since", metavar="REV", help="report only findings that this git revision did not have"
    )
    parser.add_argument(
        "--all-warnings",
        action="store_true",
        help="also show the kinds of warning that are seldom real",
    )
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--callee", metavar="NAME", help="list every call of a function or class")
    action.add_argument(
        "--fix", action="store_true", help="add missing arguments whose value is certain"
    )
    action.add_argument("--diff", action="store_true", help="print what --fix would change")
    action.add_argument(
        "--update-baseline", action="store_true", help="write the current findings to the baseline"
    )
    parser.set_defaults(execute=_execute)


def _execute(args: argparse.Namespace) -> int:
    from mtpcheck._internal.commands.scan import ScanRequest, run_scan

    request = ScanRequest(
        paths=args.paths,
        checks=args.checks,
        format=args.format,
        use_cache=not args.no_cache,
        callee=args.callee,
        fix=args.fix,
        diff=args.diff,
        baseline=args.baseline,
        update_baseline=args.update_baseline,
        since=args.since,
        all_warnings=args.all_warnings,
    )
    return run_scan(request)
