"""Calls that survive an engine gaining or losing an argument."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def parameters_of(function: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(function).parameters)


def call_with(function: Callable[..., T], /, **offered: Any) -> T:
    """Call `function` with those of the offered arguments that it takes."""
    taken = parameters_of(function)
    return function(**{name: value for name, value in offered.items() if name in taken})
