"""The arguments of `mtpcheck doctor`."""

import argparse

from mtpcheck._internal.cli.engine_options import add_engine, add_timeout, engine_choice
from mtpcheck._internal.cli.options import Subparsers

_EXAMPLES = """examples:
  mtpcheck doctor vllm
  mtpcheck doctor ./FastDeploy --python ~/envs/paddle/bin/python
  mtpcheck doctor vllm@0.36.0 --device gpu

exit status: 0 every check that applies can run; 2 bad usage or input; 3 a check cannot run, or
the engine's interpreter cannot use the GPU that --device asks for"""


def register(commands: Subparsers) -> None:
    parser = commands.add_parser(
        "doctor",
        help="say which checks can run on an engine, and what the rest need",
        description="Say which checks can run on an engine here, and what to install for the rest.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add_engine(parser)
    add_timeout(parser)
    parser.set_defaults(execute=_execute)


def _execute(args: argparse.Namespace) -> int:
    from mtpcheck._internal.commands.doctor import run_doctor
    from mtpcheck._internal.install.engines import find_engine
    from mtpcheck._internal.report.progress import Progress

    text, status = run_doctor(find_engine(engine_choice(args)), args.timeout, Progress())
    print(text)
    return status
