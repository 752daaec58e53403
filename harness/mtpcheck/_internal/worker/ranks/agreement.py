"""Compares what the ranks have answered to one call."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any, NamedTuple

from mtpcheck._internal.results.model import Finding, Note
from mtpcheck._internal.results.values import show

RANKS_DISAGREE = "ranks-disagree"


class _Difference(NamedTuple):
    #: The innermost field that holds the difference.
    field: str
    request: str | None
    first: Any
    other: Any


def disagreement(values: Sequence[Any], call: str, tolerance: float) -> Finding | None:
    """Describe the first way in which a rank's value differs from that of rank 0.

    Real numbers may differ by less than `tolerance`.
    """
    for rank, value in enumerate(values[1:], 1):
        for found in _differences(_Difference(call, None, values[0], value), tolerance):
            whose = f"request {found.request}'s " if found.request else ""
            return Finding(
                "",
                RANKS_DISAGREE,
                "error",
                f"Ranks 0 and {rank} disagree on {whose}'{found.field}'.",
                subject=found.field,
                notes=(Note("rank 0", show(found.first)), Note(f"rank {rank}", show(found.other))),
                request=found.request,
            )
    return None


def _differences(pair: _Difference, tolerance: float) -> Iterator[_Difference]:
    first, other = pair.first, pair.other
    if is_dataclass(first) and type(first) is type(other):
        request = getattr(first, "request", pair.request)
        for name in (field.name for field in fields(first)):
            inner = _Difference(name, request, getattr(first, name), getattr(other, name))
            yield from _differences(inner, tolerance)
    elif (parts := _paired_parts(first, other)) is not None:
        for own, others in parts:
            for found in _differences(pair._replace(first=own, other=others), tolerance):
                # A list of tokens says more than the one token in it that differs.
                yield pair if isinstance(own, int | float) else found
    elif not _is_same(first, other, tolerance):
        yield pair


def _paired_parts(first: Any, other: Any) -> list[tuple[Any, Any]] | None:
    """Pair the items of two containers, if they have the same keys or length."""
    if isinstance(first, Mapping) and isinstance(other, Mapping) and first.keys() == other.keys():
        return [(first[key], other[key]) for key in first]
    are_sequences = isinstance(first, list | tuple) and isinstance(other, list | tuple)
    if are_sequences and len(first) == len(other):
        return list(zip(first, other, strict=True))
    return None


def _is_same(first: Any, other: Any, tolerance: float) -> bool:
    if isinstance(first, float) and isinstance(other, float):
        both_nan = math.isnan(first) and math.isnan(other)
        return both_nan or math.isclose(first, other, rel_tol=0, abs_tol=tolerance)
    return bool(first == other)
