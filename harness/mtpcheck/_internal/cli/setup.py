"""The arguments of `mtpcheck setup`."""

import argparse

from mtpcheck._internal.cli.options import Subparsers
from mtpcheck._internal.errors import UsageError

_EXAMPLES = """examples:
  mtpcheck setup vllm@0.29.0
  mtpcheck run ./FastDeploy --python "$(mtpcheck setup fastdeploy)"
  mtpcheck setup fastdeploy --device gpu --index "$PADDLE_INDEX"

For FastDeploy on a GPU, this installs paddlepaddle-gpu and the Python dependencies. FastDeploy's
own operators must then be compiled with that interpreter, or come from its GPU wheel."""


def register(commands: Subparsers) -> None:
    parser = commands.add_parser(
        "setup",
        help="make an engine's environment in the cache",
        description="Make an engine's environment from PyPI, and print its interpreter's path.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("engine", metavar="ENGINE", help="vllm@RELEASE or fastdeploy")
    parser.add_argument(
        "--device", choices=("cpu", "gpu", "cuda"), default="cpu", help="default: cpu"
    )
    parser.add_argument(
        "--index",
        metavar="URL",
        help="with --device gpu, the package index or folder that has paddlepaddle-gpu for your "
        "version of CUDA; it is needed only the first time",
    )
    parser.set_defaults(execute=_execute)


def _execute(args: argparse.Namespace) -> int:
    from mtpcheck._internal.install.environments import gpu_python_for, python_for

    if args.device != "cpu":
        print(gpu_python_for(args.engine, args.index))
    elif args.index is None:
        print(python_for(args.engine))
    else:
        raise UsageError("--index names the index of a build for GPUs, so it needs --device gpu")
    return 0
