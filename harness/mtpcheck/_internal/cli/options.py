"""What several commands' arguments have in common."""

import argparse
from collections.abc import Callable, Sequence
from typing import TypeAlias

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def check_names(known: Sequence[str]) -> Callable[[str], tuple[str, ...]]:
    """The type of an argument such as `calls,init`. The names come back in the order of `known`."""

    def parse(text: str) -> tuple[str, ...]:
        names = {name.strip() for name in text.split(",")} - {""}
        if not names or names - set(known):
            wrong = ", ".join(sorted(names - set(known))) or text
            raise argparse.ArgumentTypeError(f"no check {wrong!r}; choose from {', '.join(known)}")
        return tuple(name for name in known if name in names)

    return parse
