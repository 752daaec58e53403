"""Learns how the engine uses each field, by watching it admit and release three requests."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mtpcheck._internal.scenarios.batch import CAPACITY, Op
from mtpcheck._internal.worker.engines.protocol import BatchDriver
from mtpcheck._internal.worker.laws.arrays import bitwise_equal
from mtpcheck._internal.worker.laws.batch.fields import ABSENT, Field, find_fields
from mtpcheck._internal.worker.laws.engine_package import EnginePackage

_PROBE_REQUESTS = (Op("add", "A"), Op("add", "B", phase="decode"), Op("add", "C", plain=True))
_PROBE_NUMBERS = {op.request: number for number, op in enumerate(_PROBE_REQUESTS)}

#: A copy of every row of each field.
Rows = dict[Field, list[Any]]


@dataclass(frozen=True)
class FieldTraits:
    """How the engine was seen to use one field."""

    #: Whether admission gives different requests different values. If not, the law writes markers.
    varies_by_request: bool
    #: Whether admission writes the field, which shows that the engine treats it as per-request.
    admitted: bool
    #: Whether the field follows the rows only once the batch settles.
    deferred: bool
    #: Whether the field is a list with exactly as many rows as the batch has requests.
    grows: bool
    #: The value of an unused row, if the engine clears a row on release and relies on that.
    blank: Any


@dataclass(frozen=True)
class FieldInventory:
    """The fields of one variant of a batch: those to judge, and the names of those to leave out."""

    traits: dict[Field, FieldTraits]
    #: The fields that are written afresh whenever the batch settles, and so need not move.
    rebuilt: list[str]
    #: The arrays with one entry more than the batch has rows.
    prefix_sums: list[str]
    #: The other arrays that grow with the batch's capacity, but not by one entry for each row.
    unclassified: list[str]


def equal(first: Any, second: Any) -> bool:
    """Compare two rows. Arrays must be equal bit for bit."""
    if isinstance(first, np.ndarray) != isinstance(second, np.ndarray):
        return False
    return bitwise_equal(first, second) if isinstance(first, np.ndarray) else bool(first == second)


def read_all(driver: BatchDriver, fields: Mapping[Field, object] | list[Field]) -> Rows:
    holders = driver.holders()
    return {field: field.read(holders) for field in fields}


def classify_fields(driver: BatchDriver, engine_package: EnginePackage) -> FieldInventory:
    """Find the fields of the driver's current variant, and classify them.

    Every field is read four times: in an empty batch, after requests are admitted, after the batch
    settles, and after a request is released. The differences show when the engine writes the field.
    """
    driver.reset(reorder=True, capacity=CAPACITY)
    _admit(driver)
    driver.settle()
    fields = find_fields(driver.holders(), engine_package.defines)
    long_arrays = {
        f: f.length(driver.holders()) for f in fields if f.is_longer_array(driver.holders())
    }
    fields = [field for field in fields if field not in long_arrays]
    exact_lists = [f for f in fields if f.is_list_of(len(_PROBE_REQUESTS), driver.holders())]
    slots = dict(driver.slots())
    live_rows = list(slots.values())

    driver.reset(reorder=True, capacity=CAPACITY)
    empty = read_all(driver, fields)
    _admit(driver)
    admitted = read_all(driver, fields)
    driver.settle()
    settled = read_all(driver, fields)
    driver.leave(Op("finish", "A"))
    released = read_all(driver, fields)

    def varies(rows: list[Any]) -> bool:
        return not all(equal(rows[live_rows[0]], rows[slot]) for slot in live_rows)

    def differs(first: list[Any], second: list[Any]) -> bool:
        return not all(equal(first[slot], second[slot]) for slot in live_rows)

    written_on_settle = [f for f in fields if differs(admitted[f], settled[f])]
    written_on_admission = [
        f for f in fields if f not in written_on_settle and differs(empty[f], admitted[f])
    ]
    varies_by_request = [f for f in written_on_admission if varies(admitted[f])]
    deferred = [
        f
        for f in written_on_settle
        if not isinstance(settled[f][0], np.ndarray) and varies(settled[f])
    ]
    # Of the rest, a field is per request if its length follows the batch's capacity, or if it
    # gains a row with each request.
    gaining = [
        f for f in written_on_admission if all(empty[f][slot] is ABSENT for slot in live_rows)
    ]
    driver.reset(reorder=True, capacity=CAPACITY + 1)
    holders = driver.holders()
    per_request = [f for f in fields if f in gaining or f.length(holders) == CAPACITY + 1]
    uniform = [f for f in per_request if f not in varies_by_request + written_on_settle]
    growing = {f.name: size for f, size in long_arrays.items() if f.length(holders) > size}
    # If requests keep their rows, the engine's list of free rows looks like a field, and a marker
    # in that list would break the batch.
    overwritten, rebuilt = (
        ([], []) if driver.layout.rows_stay else _overwritten_fields(driver, uniform, slots)
    )

    traits = {}
    for field in varies_by_request + deferred + [f for f in uniform if f not in rebuilt]:
        # Request C has no options. If its row equals a released row, the engine relies on released
        # rows being cleared.
        blank = admitted[field][slots["C"]]
        optional = field in varies_by_request and not equal(blank, admitted[field][slots["A"]])
        cleared = optional and equal(blank, released[field][slots["A"]])
        traits[field] = FieldTraits(
            varies_by_request=field not in uniform,
            admitted=field not in uniform or field in overwritten,
            deferred=field in deferred,
            grows=field in exact_lists and field in gaining,
            blank=blank if cleared else None,
        )
    mirrors = [
        f for f in written_on_settle if f not in deferred and isinstance(settled[f][0], np.ndarray)
    ]
    return FieldInventory(
        traits,
        rebuilt=sorted(field.name for field in mirrors + rebuilt),
        prefix_sums=[name for name, size in growing.items() if size == CAPACITY + 1],
        unclassified=[name for name, size in growing.items() if size != CAPACITY + 1],
    )


def _admit(driver: BatchDriver) -> None:
    for op in _PROBE_REQUESTS:
        driver.enter(op, _PROBE_NUMBERS[op.request])


def _overwritten_fields(
    driver: BatchDriver, fields: list[Field], slots: Mapping[str, int]
) -> tuple[list[Field], list[Field]]:
    """Return the fields whose markers admission overwrites, and those that settling does."""

    def mark() -> Rows:
        for field in fields:
            for request, slot in slots.items():
                field.mark(driver.holders(), slot, _PROBE_NUMBERS[request])
        return read_all(driver, fields)

    def lost(markers: Rows) -> list[Field]:
        current = read_all(driver, fields)
        return [
            f
            for f in fields
            if not all(equal(markers[f][slot], current[f][slot]) for slot in slots.values())
        ]

    driver.reset(reorder=True, capacity=CAPACITY)
    markers = mark()
    _admit(driver)
    by_admission = lost(markers)
    markers = mark()
    driver.settle()
    return by_admission, lost(markers)
