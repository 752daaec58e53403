"""A scenario as frames: who was in which slot after each step, and whose value lay there."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mtpcheck._internal.results.model import Finding
from mtpcheck._internal.results.pictures import Frame, Picture, Slots
from mtpcheck._internal.scenarios.batch import CAPACITY, MOVES, Op
from mtpcheck._internal.worker.engines.protocol import Array
from mtpcheck._internal.worker.laws.batch.fields import Field
from mtpcheck._internal.worker.laws.batch.ledger import Ledger
from mtpcheck._internal.worker.laws.batch.survey import Rows


class Film:
    """It keeps only references, and draws nothing until there is a finding."""

    def __init__(self) -> None:
        self._steps: list[tuple[Op, Mapping[str, int], Rows]] = []

    def record(self, op: Op, slots: Mapping[str, int], rows: Rows) -> None:
        self._steps.append((op, slots, rows))

    def of_slots(self, op: Op, slots: Mapping[str, int], wrong: Collection[str]) -> Picture:
        """For a step that put requests in the wrong place."""
        marked = tuple(sorted({slots[name] for name in wrong if name in slots}))
        last = Frame(op.describe(), _seated(slots), wrong=marked)
        return Picture(slots=Slots("", (*self._lead_in(), last)))

    def of_field(self, field: Field, ledger: Ledger, deferred: bool) -> Picture:
        """For a field that held until the step recorded last."""
        frames, claims = [], ledger.of(field)
        last_owner: dict[int, str] = {}
        for number, (op, slots, rows) in enumerate(self._steps, 1):
            requests, values, wrong = _seated(slots), [], []
            last_owner |= {slot: name for name, slot in slots.items()}
            for slot, (name, row) in enumerate(zip(requests, rows[field], strict=False)):
                owner = last_owner.get(slot, "")
                if owner not in claims or (deferred and op.kind not in MOVES):
                    values.append("")
                elif not name:
                    values.append(owner if claims[owner].holds(row) else "")
                elif number < len(self._steps) or claims[owner].holds(row):
                    values.append(name)
                else:
                    values.append(ledger.whose(field, row, but=name) or "?")
                    wrong.append(slot)
            frames.append(Frame(op.describe(), requests, tuple(values), tuple(wrong)))
        return Picture(slots=Slots(field.name, tuple(frames)))

    def leading_to(self, finding: Finding) -> Finding:
        """A finding of recovery, with the steps so far in front of its own frame."""
        if not (finding.picture and (slots := finding.picture.slots)):
            return finding
        whole = replace(slots, frames=(*self._lead_in(), *slots.frames))
        return replace(finding, picture=Picture(slots=whole))

    def _lead_in(self) -> list[Frame]:
        return [Frame(op.describe(), _seated(slots)) for op, slots, _ in self._steps]


def recovery_picture(
    name: str, source: str, wanted: Array, actual: Array, counts: Array, rows: Mapping[str, int]
) -> Picture:
    """Each entry of a recovered output: whose it should be, and whose it is.

    `counts` and `rows` are the requests' numbers of tokens and places, in the scheduler's order.
    """
    owners, step = list(_seated(rows))[: len(counts)], "recover, in the scheduler's order"
    if source not in ("tokens", "counts", "offsets"):
        owners = [owner for owner, count in zip(owners, counts, strict=False) for _ in range(count)]
        step = "recover, an entry for each token"
    got: list[Any] = list(np.atleast_1d(actual))
    got += [None] * (len(wanted) - len(got))
    wrong = tuple(at for at, entry in enumerate(wanted) if not np.array_equal(entry, got[at]))
    if source == "offsets":
        step, owners = "recover, as prefix sums", [str(entry) for entry in wanted]
        values = ["?" if entry is None else f"{entry!s:.6}" for entry in got[: len(wanted)]]
    else:
        owners += [""] * (len(wanted) - len(owners))
        values = list(owners)
        for at in wrong:
            alike = (n for n, entry in enumerate(wanted) if np.array_equal(entry, got[at]))
            values[at] = next((owners[n] for n in alike if owners[n]), "?")
    return Picture(slots=Slots(name, (Frame(step, tuple(owners), tuple(values), wrong),)))


def _seated(slots: Mapping[str, int]) -> tuple[str, ...]:
    seats = [""] * CAPACITY
    for name, slot in slots.items():
        if 0 <= slot < CAPACITY:
            seats[slot] += name
    while seats and not seats[-1]:
        seats.pop()
    return tuple(seats)
