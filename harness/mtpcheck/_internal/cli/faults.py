"""The arguments of `mtpcheck faults`."""

import argparse

from mtpcheck._internal.cli.engine_options import add_out, add_profile_and_seed
from mtpcheck._internal.cli.options import Subparsers, check_names
from mtpcheck._internal.results.model import LAWS, SOURCE_CHECKS

_EXAMPLES = """examples:
  mtpcheck faults --first
  mtpcheck faults --only no-rollback,hash-omits-next-token

exit status: 0 every fault was caught; 1 one was not; 2 bad usage or input"""


def register(commands: Subparsers) -> None:
    parser = commands.add_parser(
        "faults",
        help="measure the checks on bugs injected into the reference engine",
        description="Inject known bugs into the reference engine, one at a time, "
        "and report which checks catch it.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add(
        "--only",
        metavar="A,B",
        default="",
        help="inject only these faults; --list prints their names",
    )
    add(
        "--checks",
        type=check_names((*SOURCE_CHECKS, *LAWS)),
        metavar="A,B",
        help="the checks to run (default: all)",
    )
    add(
        "--first",
        action="store_true",
        help="go on to the next fault as soon as one check catches it",
    )
    add("--list", action="store_true", help="print the catalogue, and run nothing")
    add_profile_and_seed(parser)
    add_out(parser)
    parser.set_defaults(execute=_execute)


def _execute(args: argparse.Namespace) -> int:
    from mtpcheck._internal.commands.faults.definitions import load_faults
    from mtpcheck._internal.commands.faults.matrix import render_catalogue, run_faults
    from mtpcheck._internal.commands.plan import Plan
    from mtpcheck._internal.commands.run_folder import RunFolder
    from mtpcheck._internal.report.progress import Progress
    from mtpcheck._internal.report.terminal import render_terminal

    faults = load_faults(filter(None, args.only.split(",")))
    if args.list:
        print(render_catalogue(faults))
        return 0
    plan = Plan(args.checks, args.profile, args.seed)
    with RunFolder(args.out) as folder:
        run = run_faults(faults, plan, args.first, folder, Progress())
    print(f"\n{render_terminal(run, folder.path)}\nReport: {folder.page}")
    return run.exit_status()
