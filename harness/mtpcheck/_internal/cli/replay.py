"""`mtpcheck replay`."""

import argparse
from pathlib import Path

from mtpcheck._internal.cli.engine_options import add_python, add_timeout
from mtpcheck._internal.cli.options import Commands
from mtpcheck._internal.errors import UsageError

_EXAMPLES = """examples:
  mtpcheck replay reports/latest/replays/batch-1.json
  mtpcheck replay batch-1.json ./FastDeploy --python ~/envs/paddle/bin/python

exit status: 0 the finding is gone; 1 it came again; 2 bad usage or input; 3 no verdict"""


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "replay",
        help="run one stored scenario again",
        description="Run the scenario in a replay file, and say whether its finding comes again.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.add_argument(
        "engine", nargs="?", metavar="ENGINE", help="default: the one that the file names"
    )
    parser.add_argument(
        "--against", metavar="ENGINE", help="for a finding of compare: in place of its other side"
    )
    add_python(parser)
    add_timeout(parser)
    parser.set_defaults(execute=_execute)


def _execute(args: argparse.Namespace) -> int:
    from mtpcheck._internal.commands.replay import replay_on, with_other_side
    from mtpcheck._internal.install.engines import find_engine
    from mtpcheck._internal.install.names import on_other_engine
    from mtpcheck._internal.report.progress import Progress
    from mtpcheck._internal.report.terminal import render_replay
    from mtpcheck._internal.results.replay import load_replay
    from mtpcheck._internal.worker.engines.server.address import is_url

    replay = load_replay(args.file)
    replay = with_other_side(replay, args.against)  # it refuses a bad file before any set-up
    if is_url(replay.found_on.engine) and not args.engine:
        raise UsageError("the file is about a server; give its URL, as it will be sent your key")
    choice = on_other_engine(replay.found_on, args.engine, args.python)
    replayed = replay_on(find_engine(choice), replay, args.timeout, Progress())
    print(render_replay(replay.finding, replayed.run, replayed.others))
    return replayed.run.exit_status()
