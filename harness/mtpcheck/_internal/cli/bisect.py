"""The arguments of `mtpcheck bisect`."""

import argparse
from pathlib import Path

from mtpcheck._internal.cli.engine_options import add_python, add_timeout
from mtpcheck._internal.cli.options import Subparsers

_EXAMPLES = """examples:
  mtpcheck bisect fastdeploy/spec_decode/mtp_cuda.py:293 v2.4.0 --repo ./FastDeploy
  mtpcheck bisect reports/latest/replays/batch-1.json HEAD~200 HEAD
  mtpcheck bisect reports/latest/result.json origin/main --match seq_lens

exit status: 0 one commit is named; 2 bad usage or input; 3 a commit could not be tested"""


def register(commands: Subparsers) -> None:
    parser = commands.add_parser(
        "bisect",
        help="name the commit that brought a finding in",
        description="Name the commit that brought a finding in. The repository is only read.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("finding", metavar="FINDING", help="PATH:LINE in BAD, a replay file, or a result.json")
    add("good", metavar="GOOD", help="a commit without the finding")
    add("bad", nargs="?", default="HEAD", metavar="BAD", help="a commit with it (default: HEAD)")
    add(
        "--repo",
        type=Path,
        default=Path(),
        metavar="DIR",
        help="the engine's git repository (default: .)",
    )
    add(
        "--match",
        default="",
        metavar="TEXT",
        help="pick one of several findings by a part of its rule, place or subject",
    )
    add_python(parser)
    add_timeout(parser)
    parser.set_defaults(execute=_execute)


def _execute(args: argparse.Namespace) -> int:
    from mtpcheck._internal.commands.bisect.command import BisectRequest, run_bisect
    from mtpcheck._internal.report.progress import Progress

    request = BisectRequest(
        args.finding, args.good, args.bad, args.repo, args.match, args.python, args.timeout
    )
    text, status = run_bisect(request, Progress())
    print(f"\n{text}")
    return status
