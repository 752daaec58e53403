"""The types that several commands use to declare their arguments."""

import argparse
from collections.abc import Callable, Sequence
from typing import TypeAlias

Subparsers: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def check_names(known: Sequence[str]) -> Callable[[str], tuple[str, ...]]:
    """Make an argparse type for a list such as `calls,init`. It sorts the names as `known` is."""

    def parse(text: str) -> tuple[str, ...]:
        names = {name.strip() for name in text.split(",")} - {""}
        if not names or names - set(known):
            wrong = ", ".join(sorted(names - set(known))) or text
            raise argparse.ArgumentTypeError(f"no check {wrong!r}; choose from {', '.join(known)}")
        return tuple(name for name in known if name in names)

    return parse
