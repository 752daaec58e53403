"""Looks up the global names of a module, following star imports."""

import builtins

from mtpcheck._internal.static.index.entities import Module
from mtpcheck._internal.static.infer.evaluator import Evaluator
from mtpcheck._internal.static.infer.values import NO_MEMBER, Values, outside, union


def global_or_builtin(evaluator: Evaluator, module: Module, name: str) -> Values:
    """What a name means to the code inside a module."""
    values = module_global(evaluator, module, name, set())
    if values is None and hasattr(builtins, name):
        return (outside(f"builtins.{name}"),)
    return NO_MEMBER if values is None else values


def module_global(
    evaluator: Evaluator, module: Module, name: str, visited: set[Module]
) -> Values | None:
    """What a module defines or imports under a name. None if it has no such name."""
    expr = module.global_named(name)
    if expr is not None:
        return evaluator.infer(module, expr)
    visited.add(module)
    if name.startswith("_"):
        return None
    found = []
    for star in module.star_imports():
        source = evaluator.index.find(module, star.level, star.dotted)
        if source is None or source in visited:
            continue
        if values := module_global(evaluator, source, name, visited):
            found.append(values)
    return union(found) if found else None
