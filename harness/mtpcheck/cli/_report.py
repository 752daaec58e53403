"""`mtpcheck report`."""

import argparse
from pathlib import Path

from mtpcheck.cli._engine_options import add_out
from mtpcheck.cli._options import Commands

_EXAMPLES = """examples:
  mtpcheck report vllm/result.json fastdeploy/result.json --out merged

exit status: the worst of the results (1, then 3, then 0); 2 bad usage or input"""


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "report",
        help="put stored results on one page",
        description="Write one HTML page and one JUnit file for stored results.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("results", nargs="+", type=Path, metavar="RESULT.json")
    add_out(parser)
    parser.set_defaults(execute=_execute)


def _execute(args: argparse.Namespace) -> int:
    from mtpcheck.runs._merge import merge_results

    page, status = merge_results(args.results, args.out)
    print(f"Report: {page}")
    return status
