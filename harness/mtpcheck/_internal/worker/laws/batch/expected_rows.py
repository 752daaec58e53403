"""Tracks which value each request should have in each field, independently of the engine."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mtpcheck._internal.results.values import show
from mtpcheck._internal.worker.laws.batch.classify import equal
from mtpcheck._internal.worker.laws.batch.fields import ABSENT, Field


def _changed_cells(before: Any, after: Any) -> Any:
    """Return a mask of the cells that differ. A NaN that is still a NaN has not changed."""
    stays_nan = (before != before) & (after != after)
    return (before != after) & ~stays_nan


@dataclass(frozen=True)
class ExpectedRow:
    """The value that one request should have in one field.

    In a row of an array, only the cells that the engine wrote for the request count. The other
    cells are the unused tail of a ragged row.
    """

    row: Any
    #: A mask of the cells that count, or None if the whole row does.
    cells: Any = None

    def matches(self, row: Any) -> bool:
        return equal(self._owned_part(self.row), self._owned_part(row))

    def _owned_part(self, row: Any) -> Any:
        fits = isinstance(row, np.ndarray) and np.shape(self.cells) == row.shape
        return row[self.cells] if self.cells is not None and fits else row

    def format_difference(self, row: Any) -> tuple[str, str]:
        """Format the expected and the actual row. A long row is cut down to cells that differ."""
        expected, actual = self._owned_part(self.row), self._owned_part(row)
        if isinstance(actual, np.ndarray) and np.shape(expected) == actual.shape:
            if actual.size > 8:
                wrong = _changed_cells(self.row, row) & (True if self.cells is None else self.cells)
                where = np.flatnonzero(wrong)[:4]
                suffix = f" in cells {where.tolist()}"
                return show(self.row.flat[where]) + suffix, show(row.flat[where]) + suffix
            expected, actual = np.squeeze(expected), np.squeeze(actual)
        return show(expected), show(actual)


class ExpectedRows:
    """The expected row of every request in every field. It is keyed by request, not by slot."""

    def __init__(self) -> None:
        self._by_field: dict[Field, dict[str, ExpectedRow]] = {}

    def for_field(self, field: Field) -> Mapping[str, ExpectedRow]:
        """Return a field's expected rows by request, including those of requests that have left."""
        return self._by_field.get(field, {})

    def forget(self, request: str) -> None:
        for by_request in self._by_field.values():
            by_request.pop(request, None)

    def expect_row(self, field: Field, request: str, row: Any) -> None:
        """Expect the request to keep this whole row."""
        self._by_field.setdefault(field, {})[request] = ExpectedRow(row)

    def expect_change(self, field: Field, request: str, before: Any, after: Any) -> None:
        """Expect the request to also keep what has just been written to its row."""
        if equal(before, after):
            return
        by_request = self._by_field.setdefault(field, {})
        cells = None
        if isinstance(after, np.ndarray) and before is not ABSENT:
            cells = _changed_cells(before, after)
            if earlier := by_request.get(request):
                cells = None if earlier.cells is None else cells | earlier.cells
        by_request[request] = ExpectedRow(after, cells)

    def expect_marker(self, field: Field, request: str, row: Any) -> None:
        """Expect the request to keep the marker that `Field.mark` has written to its row."""
        cells = None
        if isinstance(row, np.ndarray):
            cells = np.arange(row.size).reshape(row.shape) == 0
        self._by_field.setdefault(field, {})[request] = ExpectedRow(row, cells)

    def find_owner(self, field: Field, row: Any, excluding: str) -> str | None:
        """Find another request for which this row would be right."""
        by_request = self.for_field(field).items()
        return next(
            (
                name
                for name, expected_row in by_request
                if name != excluding and expected_row.matches(row)
            ),
            None,
        )
