"""The argument types and the flags that several commands share."""

import argparse
from collections.abc import Callable, Sequence
from typing import TypeAlias

Subparsers: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def add_verbose(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-v",
        "--verbose",
        action="store_true",
        help="also print the stand-ins, what each check covered, and every known finding",
    )


def check_names(known: Sequence[str]) -> Callable[[str], tuple[str, ...]]:
    """Make an argparse type for a list such as `calls,init`. It sorts the names as `known` is."""

    def parse(text: str) -> tuple[str, ...]:
        names = {name.strip() for name in text.split(",")} - {""}
        if not names or names - set(known):
            wrong = ", ".join(sorted(names - set(known))) or text
            raise argparse.ArgumentTypeError(f"no check {wrong!r}; choose from {', '.join(known)}")
        return tuple(name for name in known if name in names)

    return parse
