"""The arguments of `mtpcheck compare`."""

import argparse
from pathlib import Path

from mtpcheck._internal.cli.engine_options import (
    ENGINE_HELP,
    MODEL_HELP,
    add_out,
    add_profile_and_seed,
    add_timeout,
    engine_setting,
)
from mtpcheck._internal.cli.options import Subparsers

_EXAMPLES = """examples:
  mtpcheck compare reference vllm@0.29.0
  mtpcheck compare reference reference --left-arg num_speculative_tokens=0
  mtpcheck compare ./vllm-before ./vllm-after --python ~/envs/vllm/bin/python
  mtpcheck compare http://127.0.0.1:8000 reference --model ./checkpoint --prompts prompts.jsonl

exit status: 0 they agree; 1 they differ; 2 bad usage or input; 3 no verdict; 130 stopped"""


def register(commands: Subparsers) -> None:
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
        help="the interpreter that imports an engine; give one for each engine, "
        "or one for all that have none of their own")  # fmt: skip
    add("--model", metavar="M", help=MODEL_HELP)
    add("--device", metavar="D", help="the device for both engines (default: cpu)")
    for side in ("left", "right"):
        text = f"a setting of the {side} engine; may be repeated"
        add(
            f"--{side}-arg",
            type=engine_setting,
            action="append",
            default=[],
            metavar="K=V",
            help=text,
        )
    add_prompts = parser.add_mutually_exclusive_group().add_argument
    add_prompts(
        "--prompts",
        type=Path,
        metavar="FILE",
        help="your prompts, as JSON, JSON Lines, CSV or text",
    )
    add_prompts(
        "--num-prompts",
        type=int,
        metavar="N",
        help="how many random prompts to use (default: depends on --profile)",
    )
    add("--prompt-key", metavar="KEY", help="the field or column that holds each prompt")
    add(
        "--max-tokens",
        type=int,
        default=32,
        metavar="N",
        help="tokens to generate for each prompt (default: 32)",
    )
    add_profile_and_seed(parser)
    add_out(parser)
    add_timeout(parser)
    parser.set_defaults(execute=_execute)


def _execute(args: argparse.Namespace) -> int:
    from mtpcheck._internal.commands.compare import CompareRequest, run_compare
    from mtpcheck._internal.report.progress import Progress

    request = CompareRequest(
        engines=args.engines,
        engine_args=(dict(args.left_arg), dict(args.right_arg)),
        pythons=args.python,
        model=args.model,
        device=args.device,
        prompts_file=args.prompts,
        prompt_key=args.prompt_key,
        num_prompts=args.num_prompts,
        max_tokens=args.max_tokens,
        profile=args.profile,
        seed=args.seed,
        timeout=args.timeout,
        out=args.out,
    )
    text, status = run_compare(request, Progress())
    print(f"\n{text}")
    return status
