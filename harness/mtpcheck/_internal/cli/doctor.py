"""`mtpcheck doctor`."""

import argparse

from mtpcheck._internal.cli.engine_options import add_engine, add_timeout, engine_choice
from mtpcheck._internal.cli.options import Commands

_EXAMPLES = """examples:
  mtpcheck doctor vllm
  mtpcheck doctor ./FastDeploy --python ~/envs/paddle/bin/python

exit status: 0 every check that applies can run; 2 bad usage or input; 3 one cannot"""


def register(commands: Commands) -> None:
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
    from mtpcheck._internal.commands.doctor import examine
    from mtpcheck._internal.install.engines import find_engine
    from mtpcheck._internal.report.progress import Progress
    from mtpcheck._internal.report.terminal import engine_lines
    from mtpcheck._internal.report.text import note_lines, printable

    info, checks = examine(find_engine(engine_choice(args)), args.timeout, Progress())
    lines = [*engine_lines(info), ""]
    for one in checks:
        state = "n/a" if not one.applies else "cannot run" if one.problem else "can run"
        lines.append(f"{one.check:<9} {state:<12} {one.problem or ''}".rstrip())
        lines += [f"  {line}" for line in note_lines(one.notes)]
    print(printable("\n".join(lines)))
    return 3 if any(one.applies and one.problem for one in checks) else 0
