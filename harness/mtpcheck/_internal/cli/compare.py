"""`mtpcheck compare`."""

import argparse
from pathlib import Path

from mtpcheck._internal.cli.engine_options import (
    ENGINE_HELP,
    MODEL_HELP,
    add_out,
    add_search,
    add_timeout,
    setting,
)
from mtpcheck._internal.cli.options import Commands
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.names import need_of_python

_EXAMPLES = """examples:
  mtpcheck compare reference vllm@0.29.0
  mtpcheck compare reference reference --left-arg num_speculative_tokens=0
  mtpcheck compare ./vllm-before ./vllm-after --python ~/envs/vllm/bin/python
  mtpcheck compare http://127.0.0.1:8000 reference --model ./checkpoint --prompts prompts.jsonl

exit status: 0 they agree; 1 they differ; 2 bad usage or input; 3 no verdict; 130 stopped"""


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "compare",
        help="compare two engines' tokens, logprobs, drafts and acceptance",
        description="Compare two engines on the same prompts, position by position.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("engines", nargs=2, metavar="ENGINE", help=ENGINE_HELP)
    add("--python", action="append", default=[], metavar="PY",
        help="once for each engine; or once, for those that bring no interpreter")  # fmt: skip
    add("--model", metavar="M", help=MODEL_HELP)
    add("--device", metavar="D", help="default: cpu")
    for side in ("left", "right"):
        about = f"a setting of the {side} engine; may be repeated"
        add(f"--{side}-arg", type=setting, action="append", default=[], metavar="K=V", help=about)
    prompts = parser.add_mutually_exclusive_group().add_argument
    prompts("--prompts", type=Path, metavar="FILE", help="text or JSON Lines, a prompt a line")
    prompts("--num-prompts", type=int, metavar="N", help="random ones (default: by the profile)")
    add("--max-tokens", type=int, default=32, metavar="N", help="for each prompt (default: 32)")
    add_search(parser)
    add_out(parser)
    add_timeout(parser)
    parser.set_defaults(execute=_execute)


def _execute(args: argparse.Namespace) -> int:
    from mtpcheck._internal.commands.compare import compare_engines, on_one_model
    from mtpcheck._internal.commands.run_folder import RunFolder
    from mtpcheck._internal.compare.comparison import SIZES, Workload
    from mtpcheck._internal.compare.prompts import read_prompts
    from mtpcheck._internal.install.engines import find_engine
    from mtpcheck._internal.report.progress import Progress
    from mtpcheck._internal.report.terminal import render_terminal
    from mtpcheck._internal.results.replay import EngineChoice

    sides = zip(args.engines, _pythons(args), (args.left_arg, args.right_arg), strict=True)
    left, right = on_one_model(
        *(
            find_engine(EngineChoice(name, python, args.model, args.device, dict(settings)))
            for name, python, settings in sides
        )
    )
    prompts = tuple(read_prompts(args.prompts, left.checkpoint)) if args.prompts else ()
    count, samples = SIZES[args.profile]
    count = count if args.num_prompts is None else args.num_prompts
    try:
        workload = Workload(prompts, count, samples, args.max_tokens, args.seed)
    except ValueError as error:
        raise UsageError(str(error)) from None
    folder = RunFolder(args.out)
    run = compare_engines(left, right, workload, folder, Progress(), args.timeout)
    print(f"\n{render_terminal(run, folder.path)}\nReport: {folder.page}")
    return run.exit_status()


def _pythons(args: argparse.Namespace) -> list[str | None]:
    if len(args.python) > 2:
        raise UsageError("--python is given once for both engines, or once for each")
    if len(args.python) == 2:
        return list(args.python)
    python = args.python[0] if args.python else None
    needs = [need_of_python(name) for name in args.engines]
    return [python if need == max(needs) else None for need in needs]
