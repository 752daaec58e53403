"""Narrows a set of alternatives, by what flows into a variable or by an `isinstance` test."""

from collections.abc import Callable

from mtpcheck._internal.static.index.entities import AnySubclass, Class, Instance
from mtpcheck._internal.static.infer.annotations import of_outside_class
from mtpcheck._internal.static.infer.hierarchy import Hierarchy
from mtpcheck._internal.static.infer.values import (
    DYNAMIC_LOOKUP,
    NONE_VALUE,
    OUTSIDE,
    Outside,
    Unknown,
    Value,
    Values,
    is_incomplete,
    union,
)


def refine(hierarchy: Hierarchy, declared: Values, infer_actual: Callable[[], Values]) -> Values:
    """What an annotation declares, or what really flows there if that is more precise.

    `infer_actual` can be costly, so it is only called if the annotation leaves something open.
    """
    if declared is OUTSIDE:
        return declared
    if is_incomplete(declared):
        actual = tuple([value for value in infer_actual() if value is not NONE_VALUE])
        if not is_incomplete(actual):
            known = tuple([value for value in declared if type(value) is not Unknown])
            return union([known, actual])
        # A class that one path merely tested for says nothing about the other paths.
        certain = tuple(
            value
            for value in actual
            if type(value) is not Unknown and getattr(value, "exact", True)
        )
        lookups = tuple(value for value in actual if value in DYNAMIC_LOOKUP)
        return union([declared, certain, lookups])
    if any(map(is_protocol, declared)):
        actual = tuple([value for value in infer_actual() if value is not NONE_VALUE])
        if actual and all(type(value) is Instance and value.exact for value in actual):
            return actual
    if any(map(has_subclasses, declared)):
        actual = tuple([value for value in infer_actual() if value is not NONE_VALUE])
        if actual and all(type(value) in (Instance, Class, AnySubclass) for value in actual):
            allowed = set(hierarchy.classes_of(declared))
            if all(getattr(value, "cls", value) in allowed for value in actual):
                return actual
    return declared


def has_subclasses(value: Value) -> bool:
    """Whether a value is declared by a class that has subclasses."""
    return (type(value) is Instance or type(value) is AnySubclass) and bool(value.cls.subclasses)


def is_protocol(value: Value) -> bool:
    """Whether a value is declared by a protocol, which any class may implement."""
    return type(value) is Instance and "typing.Protocol" in value.cls.bases


def narrow(hierarchy: Hierarchy, values: Values, tested: Values, holds: bool) -> Values:
    """The values that remain once `isinstance(value, tested)` has returned `holds`."""
    classes = [cls for cls in tested if isinstance(cls, Class)]

    def passes(value: Value) -> bool:
        return type(value) is Instance and any(
            cls in hierarchy.lineage(value.cls) for cls in classes
        )

    if not holds:
        return tuple(value for value in values if not passes(value))
    kept = [value for value in values if passes(value)]
    rest = [value for value in values if not passes(value) and value is not NONE_VALUE]
    if not kept or any(not getattr(value, "exact", False) for value in rest):
        kept += [cls.declared for cls in classes]
    for other in tested:
        if isinstance(other, Outside):
            declared = of_outside_class(other.name)
            if is_incomplete(declared):
                kept += rest
            kept += [value for value in rest if type(value) not in (Instance, Unknown)] or declared
        elif not isinstance(other, Class):
            kept += rest
    return tuple(dict.fromkeys(kept))
