"""`mtpcheck compare`."""

import argparse

from mtpcheck._errors import UsageError
from mtpcheck.cli._engine_options import ENGINE_HELP, add_out, setting
from mtpcheck.cli._options import Commands

_EXAMPLES = """examples:
  mtpcheck compare reference reference --left-arg num_speculative_tokens=0
  mtpcheck compare reference ./my-copy --model ./checkpoint

exit status: 0 they agree; 1 they differ; 2 bad usage or input; 3 no verdict"""


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "compare",
        help="compare two engines' greedy tokens and logprobs",
        description="Compare two engines' greedy tokens and logprobs on the same prompts.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("engines", nargs=2, metavar="ENGINE", help=ENGINE_HELP)
    add("--python", action="append", default=[], metavar="PY", help="once for both, or once each")
    add("--model", metavar="M", help="a checkpoint's folder (default: a tiny model)")
    for side in ("left", "right"):
        about = f"a setting of the {side} engine; may be repeated"
        add(f"--{side}-arg", type=setting, action="append", default=[], metavar="K=V", help=about)
    add_out(parser)
    parser.set_defaults(execute=_execute)


def _execute(args: argparse.Namespace) -> int:
    from mtpcheck.backends._engines import find_engine
    from mtpcheck.report._progress import Progress
    from mtpcheck.report._terminal import render_terminal
    from mtpcheck.results._replay import EngineChoice
    from mtpcheck.runs._compare import compare_engines
    from mtpcheck.runs._folder import RunFolder

    if len(args.python) > 2:
        raise UsageError("--python is given once for both engines, or once for each")
    sides = zip(
        args.engines, (args.python or [None]) * 2, (args.left_arg, args.right_arg), strict=False
    )
    left, right = (
        find_engine(EngineChoice(name, python, args.model, args=dict(settings)))
        for name, python, settings in sides
    )
    folder = RunFolder(args.out)
    run = compare_engines(left, right, folder, Progress())
    print(f"\n{render_terminal(run, folder.path)}\nReport: {folder.page}")
    return run.exit_status()
