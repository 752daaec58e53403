"""The law's own account of which value belongs to which request."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mtpcheck._internal.results.values import show
from mtpcheck._internal.worker.laws.batch.fields import ABSENT, Field
from mtpcheck._internal.worker.laws.batch.survey import equal


@dataclass(frozen=True)
class Claim:
    """A request's row in one field. Of an array's row, only `cells` are the request's own:
    those that the engine wrote for it. The rest is the unused tail of a ragged row."""

    row: Any
    cells: Any = None

    def holds(self, row: Any) -> bool:
        return equal(self.own(self.row), self.own(row))

    def own(self, row: Any) -> Any:
        fits = isinstance(row, np.ndarray) and np.shape(self.cells) == row.shape
        return row[self.cells] if self.cells is not None and fits else row

    def contrast(self, row: Any) -> tuple[str, str]:
        """What was expected and what is there. A long row is cut down to where they differ."""
        expected, actual = self.own(self.row), self.own(row)
        if isinstance(actual, np.ndarray) and np.shape(expected) == actual.shape:
            if actual.size > 8:
                wrong = (self.row != row) & (True if self.cells is None else self.cells)
                where = np.flatnonzero(wrong)[:4]
                suffix = f" in cells {where.tolist()}"
                return show(self.row.flat[where]) + suffix, show(row.flat[where]) + suffix
            expected, actual = np.squeeze(expected), np.squeeze(actual)
        return show(expected), show(actual)


class Ledger:
    def __init__(self) -> None:
        self._claims: dict[Field, dict[str, Claim]] = {}

    def of(self, field: Field) -> Mapping[str, Claim]:
        """Every claim on a field, those of requests that have left too."""
        return self._claims.get(field, {})

    def forget(self, request: str) -> None:
        for claims in self._claims.values():
            claims.pop(request, None)

    def claim_row(self, field: Field, request: str, row: Any) -> None:
        self._claims.setdefault(field, {})[request] = Claim(row)

    def claim_change(self, field: Field, request: str, before: Any, after: Any) -> None:
        """Add what has just been written in a request's row to what it owns."""
        if equal(before, after):
            return
        claims = self._claims.setdefault(field, {})
        cells = None
        if isinstance(after, np.ndarray) and before is not ABSENT:
            cells = before != after
            if earlier := claims.get(request):
                cells = None if earlier.cells is None else cells | earlier.cells
        claims[request] = Claim(after, cells)

    def claim_mark(self, field: Field, request: str, row: Any) -> None:
        cells = None
        if isinstance(row, np.ndarray):
            cells = np.arange(row.size).reshape(row.shape) == 0
        self._claims.setdefault(field, {})[request] = Claim(row, cells)

    def whose(self, field: Field, row: Any, but: str) -> str | None:
        """Another request that this row would be right for."""
        claims = self.of(field).items()
        return next((name for name, claim in claims if name != but and claim.holds(row)), None)
