"""The arguments of `mtpcheck nightly`."""

import argparse
import random
from pathlib import Path

from mtpcheck._internal.cli.engine_options import (
    MODEL_HELP,
    PROFILES,
    add_jobs,
    add_out,
    add_timeout,
    engine_setting,
    minutes,
)
from mtpcheck._internal.cli.options import Subparsers, check_names
from mtpcheck._internal.results.model import CHECKS

_EXAMPLES = """examples:
  mtpcheck nightly
  mtpcheck nightly --cpu --budget 10
  mtpcheck nightly vllm@0.36.0 --against-cpu
  mtpcheck nightly ./vllm --python ~/envs/vllm/bin/python --history ~/nights --fail-on new

exit status: 0 no error; 1 an error was found; 2 bad usage or input, or no GPU; 3 a check gave no
verdict; 130 stopped"""


def register(commands: Subparsers) -> None:
    parser = commands.add_parser(
        "nightly",
        help="run the GPU tests and a long search, and compare with earlier nights",
        description="Run gpu_tests/ and the nightly profile on each engine, add the night to a "
        "history, and flag new failures and drops in acceptance or speed.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    check_list = check_names(("gpu_tests", *CHECKS))
    add("engines", nargs="*", metavar="ENGINE",
        help="as for run (default: reference, and every installed engine)")  # fmt: skip
    add("--python", action="append", default=[], metavar="PY",
        help="the interpreter that imports an engine; give one for all engines, or one for each. "
        "Without an ENGINE, the engines that it has installed are checked")  # fmt: skip
    add("--cpu", action="store_true", help="run the CPU paths, and do not ask for a GPU")
    add("--budget", type=minutes, default=45.0, metavar="MINUTES",
        help="the time for the whole run (default: 45)")  # fmt: skip
    add("--history", type=Path, default=Path("reports/history"), metavar="DIR",
        help="the folder of earlier nights' results (default: reports/history)")  # fmt: skip
    add("--fail-on", choices=("any", "new"), default="any",
        help="with new, what an earlier night had does not fail (default: any)")  # fmt: skip
    add("--new-norm", action="store_true",
        help="accept tonight's acceptance and speed, and compare no later night with earlier ones",
    )  # fmt: skip
    add("--against-cpu", action="store_true",
        help="play the GPU's scenarios on the CPU too, and compare how they end")  # fmt: skip
    add("--no-self-test", action="store_true",
        help="run the checks even if an engine fails with speculation off")  # fmt: skip
    add("--tests", type=Path, metavar="DIR", help="pytest tests to run (default: gpu_tests)")
    add("--checks", type=check_list, metavar="A,B", help="default: gpu_tests, and all that apply")
    add("--allow-skip", type=check_names(("gpu_tests", *CHECKS, "cpu_path")), default=(),
        metavar="A,B", help="checks that may end without a verdict")  # fmt: skip
    add("--baseline", type=Path, metavar="FILE", help="known findings, which do not fail the run")
    add("--model", metavar="M", help=MODEL_HELP)
    add("--engine-arg", type=engine_setting, action="append", default=[], metavar="K=V",
        help="a setting of every engine; may be repeated")  # fmt: skip
    add("--profile", choices=PROFILES, default="nightly",
        help="the deepest search (default: nightly)")  # fmt: skip
    add("--seed", type=int, metavar="N", help="default: a random seed")
    add_out(parser)
    add_timeout(parser)
    add_jobs(parser)
    parser.set_defaults(execute=_execute)


def _execute(args: argparse.Namespace) -> int:
    from mtpcheck._internal.commands.nightly.night import NightlyRequest, run_nightly
    from mtpcheck._internal.commands.plan import Plan
    from mtpcheck._internal.report.progress import Progress
    from mtpcheck._internal.results.replay import EngineChoice

    seed = random.randrange(1_000_000) if args.seed is None else args.seed
    request = NightlyRequest(
        choice=EngineChoice(model=args.model, args=dict(args.engine_arg)),
        engines=args.engines,
        pythons=args.python,
        plan=Plan(
            args.checks,
            args.profile,
            seed,
            args.allow_skip,
            args.timeout,
            args.baseline,
            jobs=args.jobs,
        ),
        minutes=args.budget,
        history=args.history,
        tests=args.tests,
        out=args.out,
        cpu=args.cpu,
        only_new_fail=args.fail_on == "new",
        new_norm=args.new_norm,
        self_test=not args.no_self_test,
        against_cpu=args.against_cpu,
    )
    text, status = run_nightly(request, Progress())
    print(f"\n{text}")
    return status
