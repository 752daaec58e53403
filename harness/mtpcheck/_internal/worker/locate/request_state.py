"""Finds a request's state in an engine's objects, and the first piece in which two runs differ.

Nothing is known by name. A request's state is the numbers in an object that has the request's name,
and its row in each array that has a row for every request. That row is read from a list or a
dictionary of names.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mtpcheck._internal.worker.engines.protocol import Array
from mtpcheck._internal.worker.laws.arrays import is_array, view_on_host

#: A class with more objects than this is made anew in each step, and holds no lasting state.
_MOST_OBJECTS = 16
_LONGEST_ROW = 1 << 14
_TOLERANCE = 1e-2
_MOST_SHOWN = 6
#: It follows the last number of a list, so that lists of different lengths differ.
_END = -(2**31)

Reader = Callable[[], "Array | None"]


class Moment(NamedTuple):
    """A request's state after one step, by the name of each piece."""

    step: int
    values: dict[str, Array]
    #: The request's row in the largest batch, if it has one.
    row: int | None


@dataclass
class History:
    """One request's way through a run."""

    #: The last state that it had with each sequence of output tokens.
    moments: dict[tuple[int, ...], Moment] = field(default_factory=dict)
    #: The KV slots and blocks that it used, and the numbers of tokens that its steps ran.
    incidentals: set[int] = field(default_factory=set)


class Difference(NamedTuple):
    name: str
    moment: Moment
    #: The first step in which it may have gone wrong.
    first_step: int
    #: Which of the piece's elements differ. The next two fields have only those.
    where: Array
    expected: Array
    got: Array

    def part_of(self, piece: Array) -> Array:
        """Return the elements that differ, of the same piece at another time."""
        piece, where = _cut_alike([piece, self.where])
        part: Array = piece[where]
        return part


class StateReader:
    """Collects the engine's objects as their methods run, and reads one request's state."""

    def __init__(self, request: str) -> None:
        self._request = request
        self._objects: dict[type, dict[int, object]] = {}

    def add(self, value: object) -> None:
        known = self._objects.setdefault(type(value), {})
        if len(known) <= _MOST_OBJECTS:
            known[id(value)] = value

    def moment(self, step: int) -> Moment:
        holders = list(self._holders())
        rows = {id(holder): row for holder in holders if (row := self._row_in(holder)) is not None}
        batches = [holder for holder in holders if id(holder) in rows]
        largest = max(batches, key=lambda holder: len(_arrays_of(holder)), default=None)
        sizes = Counter(len(array) for array in _arrays_of(largest).values())
        row = rows.get(id(largest))
        values: dict[str, Array] = {}
        for own in filter(None, map(self._own_object, self._objects)):
            values |= _named(own, {name: _numbers(value) for name, value in _fields(own).items()})
        for holder in holders if sizes and row is not None else ():
            arrays, capacity = _arrays_of(holder), sizes.most_common(1)[0][0]
            own_row = rows.get(id(holder), row)
            read = {n: _row(a, own_row) for n, a in arrays.items() if len(a) == capacity}
            values |= _named(holder, read)
        for holder in batches:
            lists = {
                n: _row(v, rows[id(holder)]) for n, v in _fields(holder).items() if type(v) is list
            }
            values |= _named(holder, lists)
        return Moment(step, values, row)

    def reader(self, name: str, row: int | None) -> Reader:
        """Return a function that reads one piece, even if its object is yet to be seen."""
        class_name, _, path = name.partition(".")
        return partial(self._read, class_name, path, row)

    def _read(self, class_name: str, path: str, row: int | None) -> Array | None:
        kind = next((kind for kind in self._objects if kind.__name__ == class_name), None)
        if kind is None:
            return None
        own = self._own_object(kind)
        value: Any = own or next(iter(self._objects[kind].values()))
        for part in path.split("."):
            value = _fields(value).get(part)
        if own:
            return _numbers(value)
        return _row(value, row) if type(value) is list or _has_rows(value) else None

    def _holders(self) -> Iterator[object]:
        """Yield the objects that are the only ones of their class, apart from the request."""
        for kind, objects in self._objects.items():
            if len(objects) == 1 and not self._own_object(kind):
                yield from objects.values()

    def _own_object(self, kind: type) -> object | None:
        objects = self._objects[kind].values()
        own = [value for value in objects if any(map(self._is_name, _fields(value).values()))]
        return own[0] if len(own) == 1 and len(objects) <= _MOST_OBJECTS else None

    def _is_name(self, value: object) -> bool:
        """An engine may add a suffix to a request's name."""
        return type(value) is str and value.replace("_", "-").partition("-")[0] == self._request

    def _row_in(self, holder: object) -> int | None:
        for value in _fields(holder).values():
            rows: Any = ()
            if type(value) is list:
                rows = zip(value[:_MOST_OBJECTS], range(_MOST_OBJECTS), strict=False)
            elif type(value) is dict and len(value) <= _MOST_OBJECTS:
                rows = value.items()
            for name, row in rows:
                if type(row) is int and self._is_name(name):
                    return row
        return None


def first_differences(
    failing: History, twins: Sequence[History], is_same_scenario: bool
) -> list[Difference]:
    """Return the pieces that differ at the first moment at which any does.

    Runs are compared where the request has the same output so far. In another scenario, it may
    rightly have other rows, KV slots and chunks, so pieces that hold those are left out.
    """
    agreed: dict[str, Array] = {}
    first_step = 0
    for tokens, moment in failing.moments.items():
        others = [twin.moments[tokens].values for twin in twins if tokens in twin.moments]
        differences = []
        for name, value in moment.values.items():
            alike = [o[name] for o in others if name in o and o[name].ndim == value.ndim]
            if not alike:
                continue
            got, expected, *rest = _cut_alike([value, *alike])
            equal = _are_close(got, expected)
            differs = ~equal & np.all([_are_close(expected, other) for other in rest], axis=0)
            # Memory that was never written differs from the start, and by chance.
            is_wrong = differs & (_padded(agreed.get(name), equal) | bool(rest))
            if rest or not is_same_scenario:  # A count of preemptions, say, is 0 in a twin.
                is_wrong &= expected != 0
            agreed[name] = equal
            places = {*failing.incidentals, moment.row, 0}
            if is_wrong.any() and (is_same_scenario or not _are_among(got[is_wrong], places)):
                values = expected[is_wrong], got[is_wrong]
                differences.append(Difference(name, moment, first_step, is_wrong, *values))
        if differences:
            return differences
        first_step = moment.step + 1 if others else first_step
    return []


def shown(values: Array) -> str:
    values = values[values != _END]
    if not len(values):
        return "nothing"
    numbers = [f"{n:.4g}" if n % 1 else f"{n:.0f}" for n in values[:_MOST_SHOWN].tolist()]
    if len(values) == 1:
        return numbers[0]
    return f"[{', '.join(numbers)}{', ...' if len(values) > _MOST_SHOWN else ''}]"


def _are_close(first: Array, second: Array) -> Array:
    tolerance = _TOLERANCE if first.dtype.kind == "f" else 0
    return np.isclose(first, second, rtol=tolerance, atol=tolerance, equal_nan=True)


def _are_among(values: Array, places: Collection[object]) -> bool:
    return any(values) and all(value in places or value == -1 for value in values.tolist())


def _cut_alike(arrays: Sequence[Array]) -> list[Array]:
    """The length of a row may depend on the scenario's longest request."""
    common = tuple(slice(min(sizes)) for sizes in zip(*(a.shape for a in arrays), strict=True))
    return [array[common] for array in arrays]


def _padded(mask: Array | None, like: Array) -> Array:
    padded = np.zeros_like(like)
    if mask is not None and mask.ndim == like.ndim:
        target, source = _cut_alike([padded, mask])
        target[...] = source
    return padded


def _fields(value: object) -> dict[str, Any]:
    try:
        return vars(value)
    except TypeError:
        return {}


def _has_rows(value: Any) -> bool:
    return is_array(value) and not isinstance(value, type) and len(value.shape) > 0


def _arrays_of(holder: object) -> dict[str, Any]:
    """An array may be wrapped in a small object, which keeps a copy for the host and the device."""
    arrays = {}
    for name, value in _fields(holder).items():
        if _has_rows(value):
            arrays[name] = value
        elif len(inner := _fields(value)) <= _MOST_OBJECTS:
            arrays |= {f"{name}.{part}": item for part, item in inner.items() if _has_rows(item)}
    return arrays


def _row(array: Any, row: int | None) -> Array | None:
    if row is None or not 0 <= row < len(array):
        return None
    if type(array) is list:
        return _numbers(array[row])
    if (size := math.prod(array.shape)) > _LONGEST_ROW * len(array):
        return None
    try:  # Slicing a tensor takes longer than converting the whole of a small one.
        rows = slice(row, row + 1)
        values = view_on_host(array)[rows] if size < _LONGEST_ROW else view_on_host(array[rows])
    except (RuntimeError, TypeError, ValueError):  # It has no memory, or a type that NumPy lacks.
        return None
    if values.dtype.kind not in "biuf":
        return None
    return np.atleast_1d(values[0]).astype(float if values.dtype.kind == "f" else np.int64)


def _numbers(value: object) -> Array | None:
    """Convert a whole number, or a list of them. A request's floats are mostly times."""
    numbers: list[Any] = [*value, _END] if type(value) is list else [value]
    if all(type(number) in (int, bool) and abs(number) <= -_END for number in numbers):
        return np.array(numbers, np.int64)
    return None


def _named(holder: object, values: dict[str, Array | None]) -> dict[str, Array]:
    return {
        f"{type(holder).__name__}.{n}": value for n, value in values.items() if value is not None
    }
