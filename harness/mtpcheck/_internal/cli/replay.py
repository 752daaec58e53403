"""The arguments of `mtpcheck replay`."""

import argparse
from pathlib import Path

from mtpcheck._internal.cli.engine_options import add_python, add_timeout
from mtpcheck._internal.cli.options import Subparsers

_EXAMPLES = """examples:
  mtpcheck replay reports/latest/replays/batch-1.json
  mtpcheck replay batch-1.json ./FastDeploy --python ~/envs/paddle/bin/python
  mtpcheck replay decoding-1.json --trace
  mtpcheck replay decoding-1.json --pdb
  mtpcheck replay decoding-1.json --export tests/test_penalty_after_preemption.py

A breakpoint() in the engine stops the replay too. The debugger's commands may be piped in.

exit status: 0 the finding is gone; 1 it was reproduced; 2 bad usage or input; 3 no verdict"""


def register(commands: Subparsers) -> None:
    parser = commands.add_parser(
        "replay",
        help="run one stored scenario again",
        description="Run the scenario in a replay file, and say whether it still fails.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("file", type=Path, metavar="FILE", help="a file from a run's replays/")
    parser.add_argument(
        "engine",
        nargs="?",
        metavar="ENGINE",
        help="default: the one that the file names, or if that checkout does not exist here, "
        "the one in the current folder",
    )
    parser.add_argument(
        "--against",
        metavar="ENGINE",
        help="for a finding of compare, the second engine (default: the one that the file names)",
    )
    add_python(parser)
    parser.add_argument("--model", metavar="M", help="default: the one that the file names")
    parser.add_argument("--device", metavar="D", help="default: the one that the file names")
    add_timeout(parser)
    parser.add_argument(
        "--export",
        type=Path,
        metavar="TEST.py",
        help="also write the finding as a pytest regression test for the engine's repository",
    )
    add = parser.add_argument_group("debugging").add_argument
    add("--trace", action="store_true", help="print each step, and mark the one that fails")
    add("--pdb", action="store_true", help="stop in pdb at the failure, or in the step that fails")
    add("--step", type=int, metavar="N", help="stop in pdb in step N, as --trace numbers it")
    parser.set_defaults(execute=_execute)


def _execute(args: argparse.Namespace) -> int:
    from mtpcheck._internal.commands.replay import ReplayRequest, run_replay
    from mtpcheck._internal.commands.replay_debug import Debugging
    from mtpcheck._internal.report.progress import Progress

    request = ReplayRequest(
        file=args.file,
        engine=args.engine,
        against=args.against,
        python=args.python,
        model=args.model,
        device=args.device,
        timeout=args.timeout,
        export=args.export,
        debugging=Debugging(
            trace=args.trace,
            pdb=args.pdb or args.step is not None,
            step=args.step,
            show=lambda text: print(text, end="\n\n", flush=True),
        ),
    )
    text, status = run_replay(request, Progress())
    print(text)
    return status
