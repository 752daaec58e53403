"""Calls an engine's functions in a way that survives their gaining or losing an argument."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def parameters_of(function: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(function).parameters)


def call_with(function: Callable[..., T], /, **offered: Any) -> T:
    """Call `function` with only those of the offered arguments that are in its signature."""
    accepted = parameters_of(function)
    return function(**{name: value for name, value in offered.items() if name in accepted})
