"""The arguments of `mtpcheck report`."""

import argparse
from pathlib import Path

from mtpcheck._internal.cli.engine_options import add_out
from mtpcheck._internal.cli.options import Subparsers
from mtpcheck._internal.errors import UsageError

_EXAMPLES = """examples:
  mtpcheck report vllm/result.json fastdeploy/result.json --out merged
  mtpcheck report nights/*
  mtpcheck report pull-request/ --earlier main/ --out report
  mtpcheck report reports/latest --format sarif > mtpcheck.sarif

Results of one engine at one commit are merged into one run. A result counts as an earlier run
if another is over 12 hours newer, or if a newer one repeats its checks, seed and profile.

exit status: the worst of the latest results (1, then 3, then 0); 2 bad usage or input"""


def register(commands: Subparsers) -> None:
    parser = commands.add_parser(
        "report",
        help="put stored results on one page",
        description="Write index.html, junit.xml and summary.md for stored results.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("results", nargs="+", type=Path, metavar="RESULT.json",
        help="a result, or the folder of a run, a night or a pytest session")  # fmt: skip
    add("--earlier", nargs="+", action="extend", default=[], type=Path, metavar="RESULT.json",
        help="earlier results, which decide whether a finding is new, known or fixed")  # fmt: skip
    add("--format", choices=("sarif", "github"),
        help="print the findings as SARIF or as GitHub annotations, and write no file")  # fmt: skip
    add_out(parser)
    parser.set_defaults(execute=_execute)


def _execute(args: argparse.Namespace) -> int:
    from mtpcheck._internal.commands.report import format_results, merge_results

    if args.format:
        if args.out or args.earlier:
            raise UsageError("--format only prints the findings, so it takes no --out or --earlier")
        text, status = format_results(args.results, args.format)
        print(text, end="")
        return status
    page, dashboard = merge_results(args.results, args.out, args.earlier)
    print(f"{dashboard.headline}\nReport: {page}")
    return dashboard.status
