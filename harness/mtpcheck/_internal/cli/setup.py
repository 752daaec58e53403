"""The arguments of `mtpcheck setup`."""

import argparse

from mtpcheck._internal.cli.options import Subparsers

_EXAMPLES = """examples:
  mtpcheck setup vllm@0.29.0
  mtpcheck run ./FastDeploy --python "$(mtpcheck setup fastdeploy)\""""


def register(commands: Subparsers) -> None:
    parser = commands.add_parser(
        "setup",
        help="make an engine's environment in the cache",
        description="Make an engine's environment from PyPI, and print its interpreter's path.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("engine", metavar="ENGINE", help="vllm@RELEASE or fastdeploy")
    parser.set_defaults(execute=_execute)


def _execute(args: argparse.Namespace) -> int:
    from mtpcheck._internal.install.environments import python_for

    print(python_for(args.engine))
    return 0
