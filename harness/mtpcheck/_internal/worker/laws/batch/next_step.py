"""Checks a batch in which requests keep their rows, by running its next step.

In such a batch, a reused row may keep values of its previous request, as long as nothing reads
them. Comparing rows would report those values. Instead, the next step must do the same for each
request as it does when that request is alone in a new batch.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from mtpcheck._internal.results.judgement import Judgement
from mtpcheck._internal.results.model import Finding, Note
from mtpcheck._internal.results.values import show
from mtpcheck._internal.scenarios.batch import CAPACITY, NAMES, Op
from mtpcheck._internal.worker.engines.protocol import Array, BatchDriver


class NextStepChecker:
    def __init__(self, driver: BatchDriver) -> None:
        self._driver = driver
        self._alone = cache(self._run_alone)

    def judge(self, entries: Mapping[str, Op], reused: set[str], judgement: Judgement) -> None:
        """Compare each request's next step with its step alone. This resets the batch.

        `entries` has, for each live request, the operation that would admit it in its current
        phase. `reused` has the requests whose row another request had before.
        """
        rows, together = self._driver.slots(), self._driver.effects()
        if [rows[request] for request in together] != sorted(rows.values()):
            judgement.judged.append("mapped rows")
        if reused:
            judgement.judged.append("reused rows")
        for request, entry in entries.items():
            alone = self._alone(self._driver.variant, entry)
            for name, expected in alone.items():
                got = together.get(request, {}).get(name)
                if not _agree(expected, got):
                    judgement.findings.append(_finding(request, name, expected, got))
                    break  # The later values of this request are computed from this one.

    def _run_alone(self, variant: str, entry: Op) -> Mapping[str, Array]:
        # The variant is an argument only because it is part of the cache key.
        self._driver.reset(reorder=True, capacity=CAPACITY)
        self._driver.enter(replace(entry, phase="prefill"), NAMES.index(entry.request))
        if entry.phase == "decode":
            self._driver.advance(entry.request)
        return self._driver.effects()[entry.request]


def _agree(expected: Array, got: Array | None) -> bool:
    return got is not None and got.shape == expected.shape and not _wrong_cells(expected, got).size


def _wrong_cells(expected: Array, got: Array) -> Array:
    """Return the positions of the cells that differ. Only floats may differ by rounding."""
    if expected.dtype.kind != "f":
        return np.flatnonzero(got != expected)
    return np.flatnonzero(~np.isclose(got, expected, atol=1e-4, equal_nan=True))


def _finding(request: str, name: str, expected: Array, got: Array | None) -> Finding:
    message = (
        f"In the next step, request {request} gets another value of '{name}' "
        "than when it is alone in the batch."
    )
    cells = ""
    if got is not None and got.shape == expected.shape and got.size > 8:
        wrong = _wrong_cells(expected, got)[:4]
        expected, got, cells = expected.flat[wrong], got.flat[wrong], f" in cells {wrong.tolist()}"
    fix = "write every field of a row for each new request, and read rows through the step's map"
    notes = (
        Note("expected", show(expected) + cells),
        Note("got", show(got) + cells),
        Note("fix", fix),
    )
    return Finding(
        "batch", "wrong-input", "error", message, subject=name, notes=notes, request=request
    )
