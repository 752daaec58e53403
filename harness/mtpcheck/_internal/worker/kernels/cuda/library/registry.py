"""Registers a built-in function. Each takes a `Builtin` and the frame, and then its arguments."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from mtpcheck._internal.worker.kernels.cuda.machine import Machine

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Builtin:
    """One call of a built-in function in the source, with the types that it has there."""

    machine: Machine
    result: str
    #: What the result points to, if it is a pointer.
    pointee: str | None
    parameters: list[str]


BUILTINS: dict[str, Callable[..., Any]] = {}


def builtin(*names: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        BUILTINS.update(dict.fromkeys(names, function))
        return function

    return register
