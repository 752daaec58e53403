"""Calls an engine's functions in a way that survives a new name, or an argument more or less."""

import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

from mtpcheck._internal.worker.engines.protocol import MissingError

T = TypeVar("T")


def parameters_of(function: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(function).parameters)


def call_with(function: Callable[..., T], /, **offered: Any) -> T:
    """Call `function` with only those of the offered arguments that are in its signature."""
    accepted = parameters_of(function)
    return function(**{name: value for name, value in offered.items() if name in accepted})


def member(owner: Any, name: str, *role: str) -> Any:
    """Return a member of a module, a class or an object, under its `current_name`."""
    return getattr(owner, current_name(owner, name, *role))


def overwrite(owner: Any, name: str, value: object, *role: str) -> None:
    """Replace a member. A plain assignment would succeed, to no effect, after it was renamed."""
    setattr(owner, current_name(owner, name, *role), value)


def current_name(owner: Any, name: str, *role: str) -> str:
    """Return `name` if `owner` has it, or else the name of the only member that has this role.

    A role is a few words that tell a member from its siblings. For a function they are parameters
    and names that it uses. For a class they are its methods, and the words of its constructor.
    """
    if hasattr(owner, name):
        return name
    holder = owner if isinstance(owner, ModuleType | type) else type(owner)
    matches = [
        other
        for other in dir(holder)
        if role and _words(inspect.getattr_static(holder, other, None)).issuperset(role)
    ]
    if len(matches) != 1:
        doubt = f", and it may now be {' or '.join(matches)}" if matches else ""
        raise MissingError(f"the adapter needs {name}, which {holder.__name__} lacks{doubt}")
    return matches[0]


def _words(definition: object) -> set[str]:
    if isinstance(definition, type):
        return {*vars(definition), *_words(vars(definition).get("__init__"))}
    if isinstance(definition, staticmethod | classmethod):
        definition = definition.__func__
    if not inspect.isfunction(definition):
        return set()
    code = getattr(inspect.unwrap(definition), "__code__", definition.__code__)
    return {*code.co_varnames[: code.co_argcount + code.co_kwonlyargcount], *code.co_names}
