"""Makes the pictures of `batch` findings.

A picture has a frame for each step. The frame shows which request was in each slot, and which
request's value the field had there.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mtpcheck._internal.results.model import Finding
from mtpcheck._internal.results.pictures import Frame, Picture, Slots
from mtpcheck._internal.scenarios.batch import CAPACITY, MOVES, Op
from mtpcheck._internal.worker.engines.protocol import Array
from mtpcheck._internal.worker.laws.batch.classify import Rows
from mtpcheck._internal.worker.laws.batch.expected_rows import ExpectedRows
from mtpcheck._internal.worker.laws.batch.fields import Field


class _RecordedStep(NamedTuple):
    op: Op
    slots: Mapping[str, int]
    rows: Rows


class StepHistory:
    """The steps played so far. It only keeps references, and makes no frames until a finding."""

    def __init__(self) -> None:
        self._steps: list[_RecordedStep] = []

    def record(self, op: Op, slots: Mapping[str, int], rows: Rows) -> None:
        self._steps.append(_RecordedStep(op, slots, rows))

    def slots_picture(self, op: Op, slots: Mapping[str, int], wrong: Collection[str]) -> Picture:
        """Picture a step that put the requests in `wrong` in the wrong slots."""
        marked = tuple(sorted({slots[name] for name in wrong if name in slots}))
        last = Frame(op.describe(), _requests_by_slot(slots), wrong=marked)
        return Picture(slots=Slots("", (*self._frames_so_far(), last)))

    def field_picture(self, field: Field, expected_rows: ExpectedRows, deferred: bool) -> Picture:
        """Picture a field that was right until the last recorded step."""
        frames, by_request = [], expected_rows.for_field(field)
        last_owner: dict[int, str] = {}
        for number, (op, slots, rows) in enumerate(self._steps, 1):
            requests, values, wrong = _requests_by_slot(slots), [], []
            last_owner |= {slot: name for name, slot in slots.items()}
            for slot, (name, row) in enumerate(zip(requests, rows[field], strict=False)):
                owner = last_owner.get(slot, "")
                if owner not in by_request or (deferred and op.kind not in MOVES):
                    values.append("")
                elif not name:
                    values.append(owner if by_request[owner].matches(row) else "")
                elif number < len(self._steps) or by_request[owner].matches(row):
                    values.append(name)
                else:
                    values.append(expected_rows.find_owner(field, row, excluding=name) or "?")
                    wrong.append(slot)
            frames.append(Frame(op.describe(), requests, tuple(values), tuple(wrong)))
        return Picture(slots=Slots(field.name, tuple(frames)))

    def with_earlier_steps(self, finding: Finding) -> Finding:
        """Return a finding of recovery with the steps so far in front of its own frame."""
        if not (finding.picture and (slots := finding.picture.slots)):
            return finding
        extended = replace(slots, frames=(*self._frames_so_far(), *slots.frames))
        return replace(finding, picture=Picture(slots=extended))

    def _frames_so_far(self) -> list[Frame]:
        return [Frame(step.op.describe(), _requests_by_slot(step.slots)) for step in self._steps]


def recovery_picture(
    name: str, source: str, expected: Array, actual: Array, counts: Array, rows: Mapping[str, int]
) -> Picture:
    """Show which request each entry of a recovered output should belong to, and which it does.

    `counts` has the requests' numbers of tokens and `rows` has their rows, in the scheduler's
    order.
    """
    owners, step = list(_requests_by_slot(rows))[: len(counts)], "recover, in the scheduler's order"
    if source not in ("tokens", "counts", "offsets"):
        owners = [owner for owner, count in zip(owners, counts, strict=False) for _ in range(count)]
        step = "recover, an entry for each token"
    got: list[Any] = list(np.atleast_1d(actual))
    got += [None] * (len(expected) - len(got))
    wrong = tuple(
        index for index, entry in enumerate(expected) if not np.array_equal(entry, got[index])
    )
    if source == "offsets":
        step, owners = "recover, as prefix sums", [str(entry) for entry in expected]
        values = ["?" if entry is None else f"{entry!s:.6}" for entry in got[: len(expected)]]
    else:
        owners += [""] * (len(expected) - len(owners))
        values = list(owners)
        for index in wrong:
            matches = (n for n, entry in enumerate(expected) if np.array_equal(entry, got[index]))
            values[index] = next((owners[n] for n in matches if owners[n]), "?")
    return Picture(slots=Slots(name, (Frame(step, tuple(owners), tuple(values), wrong),)))


def _requests_by_slot(slots: Mapping[str, int]) -> tuple[str, ...]:
    requests = [""] * CAPACITY
    for name, slot in slots.items():
        if 0 <= slot < CAPACITY:
            requests[slot] += name
    while requests and not requests[-1]:
        requests.pop()
    return tuple(requests)
