"""Learns what each field is by watching the engine admit and release a few requests."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mtpcheck._internal.scenarios.batch import CAPACITY, Op
from mtpcheck._internal.worker.engines.protocol import BatchDriver
from mtpcheck._internal.worker.laws.arrays import same
from mtpcheck._internal.worker.laws.base import Tree
from mtpcheck._internal.worker.laws.batch.fields import ABSENT, Field, find_fields

_PROBES = (Op("add", "A"), Op("add", "B", phase="decode"), Op("add", "C", plain=True))
_NUMBERS = {op.request: number for number, op in enumerate(_PROBES)}

Rows = dict[Field, list[Any]]


@dataclass(frozen=True)
class Traits:
    """What the engine was seen to do with one field."""

    specific: bool  # admission gives requests different values
    admitted: bool  # admission writes it, so the engine itself holds it to be a request's
    deferred: bool  # it follows the rows only when the batch settles
    grows: bool  # a list with just as many rows as the batch has requests
    blank: Any  # an unused row, if the engine clears the row on release and counts on that


@dataclass(frozen=True)
class Survey:
    traits: dict[Field, Traits]
    rebuilt: list[str]  # written afresh whenever the batch settles, so they need not move
    prefix_sums: list[str]
    unclassified: list[str]


def equal(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray) != isinstance(second, np.ndarray):
        return False
    return same(first, second) if isinstance(first, np.ndarray) else bool(first == second)


def read_all(driver: BatchDriver, fields: Mapping[Field, object] | list[Field]) -> Rows:
    holders = driver.holders()
    return {field: field.read(holders) for field in fields}


def survey(driver: BatchDriver, tree: Tree) -> Survey:
    driver.reset(reorder=True, capacity=CAPACITY)
    _admit(driver)
    driver.settle()
    fields = find_fields(driver.holders(), tree.defines)
    longer = {f: f.length(driver.holders()) for f in fields if f.is_longer_array(driver.holders())}
    fields = [field for field in fields if field not in longer]
    fitting = [f for f in fields if f.is_list_of(len(_PROBES), driver.holders())]
    slots = dict(driver.slots())
    live = list(slots.values())

    driver.reset(reorder=True, capacity=CAPACITY)
    empty = read_all(driver, fields)
    _admit(driver)
    admitted = read_all(driver, fields)
    driver.settle()
    settled = read_all(driver, fields)
    driver.leave(Op("finish", "A"))
    released = read_all(driver, fields)

    def varies(rows: list[Any]) -> bool:
        return not all(equal(rows[live[0]], rows[slot]) for slot in live)

    def differs(first: list[Any], second: list[Any]) -> bool:
        return not all(equal(first[slot], second[slot]) for slot in live)

    late = [f for f in fields if differs(admitted[f], settled[f])]
    early = [f for f in fields if f not in late and differs(empty[f], admitted[f])]
    specific = [f for f in early if varies(admitted[f])]
    deferred = [f for f in late if not isinstance(settled[f][0], np.ndarray) and varies(settled[f])]
    # Of the rest, a field is per request if its length follows the batch's capacity, or if it
    # gains a row with each request.
    gaining = [f for f in early if all(empty[f][slot] is ABSENT for slot in live)]
    driver.reset(reorder=True, capacity=CAPACITY + 1)
    holders = driver.holders()
    rows = [f for f in fields if f in gaining or f.length(holders) == CAPACITY + 1]
    quiet = [f for f in rows if f not in specific + late]
    growing = {f.name: size for f, size in longer.items() if f.length(holders) > size}
    # Where rows stay, the list of free rows looks like a field, and a mark in it breaks the batch.
    overwritten, rebuilt = (
        ([], []) if driver.layout.rows_stay else _overwrites(driver, quiet, slots)
    )

    traits = {}
    for field in specific + deferred + [f for f in quiet if f not in rebuilt]:
        # C has no options. If its row is left as a released row is, the engine counts on that.
        blank = admitted[field][slots["C"]]
        optional = field in specific and not equal(blank, admitted[field][slots["A"]])
        cleared = optional and equal(blank, released[field][slots["A"]])
        traits[field] = Traits(
            specific=field not in quiet,
            admitted=field not in quiet or field in overwritten,
            deferred=field in deferred,
            grows=field in fitting and field in gaining,
            blank=blank if cleared else None,
        )
    mirrors = [f for f in late if f not in deferred and isinstance(settled[f][0], np.ndarray)]
    return Survey(
        traits,
        rebuilt=sorted(field.name for field in mirrors + rebuilt),
        prefix_sums=[name for name, size in growing.items() if size == CAPACITY + 1],
        unclassified=[name for name, size in growing.items() if size != CAPACITY + 1],
    )


def _admit(driver: BatchDriver) -> None:
    for op in _PROBES:
        driver.enter(op, _NUMBERS[op.request])


def _overwrites(
    driver: BatchDriver, fields: list[Field], slots: Mapping[str, int]
) -> tuple[list[Field], list[Field]]:
    """The fields in which a mark is lost to admission, and those in which it is to settling."""

    def mark() -> Rows:
        for field in fields:
            for request, slot in slots.items():
                field.mark(driver.holders(), slot, _NUMBERS[request])
        return read_all(driver, fields)

    def lost(marks: Rows) -> list[Field]:
        now = read_all(driver, fields)
        return [f for f in fields if not all(equal(marks[f][s], now[f][s]) for s in slots.values())]

    driver.reset(reorder=True, capacity=CAPACITY)
    marks = mark()
    _admit(driver)
    by_admission = lost(marks)
    marks = mark()
    driver.settle()
    return by_admission, lost(marks)
