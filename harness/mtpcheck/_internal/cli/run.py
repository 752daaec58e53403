"""The arguments of `mtpcheck run`."""

import argparse
from pathlib import Path

from mtpcheck._internal.cli.engine_options import (
    add_engine,
    add_jobs,
    add_out,
    add_profile_and_seed,
    add_timeout,
    engine_choice,
)
from mtpcheck._internal.cli.options import Subparsers, add_verbose, check_names
from mtpcheck._internal.results.model import CHECKS

_EXAMPLES = """examples:
  mtpcheck run
  mtpcheck run vllm@0.29.0
  mtpcheck run . --since origin/main
  mtpcheck run vllm --scenario tests/scenarios
  mtpcheck run ./FastDeploy --python ~/envs/paddle/bin/python --checks calls,batch

exit status: 0 no error; 1 an error was found; 2 bad usage or input; 3 a check gave no verdict;
130 stopped"""


def register(commands: Subparsers) -> None:
    parser = commands.add_parser(
        "run",
        help="run the source checks and the laws on an engine",
        description="Run the source checks and the laws on an engine, and write a report.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    check_list = check_names(CHECKS)
    add_engine(parser)
    add("--checks", type=check_list, metavar="A,B", help="default: all that apply to the engine")
    add("--allow-skip", type=check_list, default=(), metavar="A,B",
        help="checks that may end without a verdict")  # fmt: skip
    add("--scenario", type=Path, action="append", default=[], metavar="PATH",
        help="play only this scenario file, or this folder of them; may be repeated")  # fmt: skip
    add("--since", metavar="REV", help="fail only on what is worse than at this git revision")
    add("--baseline", type=Path, metavar="FILE",
        help="findings that are known (default: 'baseline' in [tool.mtpcheck])")  # fmt: skip
    add("--update-baseline", action="store_true", help="write today's findings to the baseline")
    add_profile_and_seed(parser)
    add_out(parser)
    add_timeout(parser)
    add_jobs(parser)
    add_verbose(parser)
    parser.set_defaults(execute=_execute)


def _execute(args: argparse.Namespace) -> int:
    from mtpcheck._internal.commands.own_scenarios.files import read_scenario_files
    from mtpcheck._internal.commands.plan import Plan
    from mtpcheck._internal.commands.run import run_into
    from mtpcheck._internal.install.engines import find_engine
    from mtpcheck._internal.report.progress import Progress
    from mtpcheck._internal.report.terminal import render_terminal

    plan = Plan(
        args.checks,
        args.profile,
        args.seed,
        args.allow_skip,
        args.timeout,
        args.baseline,
        args.update_baseline,
        jobs=args.jobs,
        since=args.since,
        scenarios=read_scenario_files(args.scenario),
        only_scenarios=bool(args.scenario),
    )
    run, folder = run_into(find_engine(engine_choice(args)), plan, args.out, Progress())
    print(f"\n{render_terminal(run, folder.path, verbose=args.verbose)}\nReport: {folder.page}")
    return run.exit_status()
