"""Gives each finding on the page an id that stays the same in later reports, for links to it.

An id is `BUG` or `BUG.COLUMN`. `BUG` depends on the finding and on its engine's name, and so on no
commit, version or folder. `COLUMN` is added only if several columns have that name. If the page
does not have an id, it opens the first finding with the same `BUG`.
"""

import hashlib
from collections import Counter

from mtpcheck._internal.report.dashboard import Dashboard, ListedFinding, run_name
from mtpcheck._internal.results.changes import finding_key


class FindingIds:
    def __init__(self, dashboard: Dashboard) -> None:
        self._labels = [column.label for column in dashboard.columns]
        self._names = [run_name(run) for run in dashboard.runs]
        self._given: Counter[tuple[int, str]] = Counter()
        setups = [
            (name, run.engine and (run.engine.device, run.engine.model, run.engine.args))
            for name, run in zip(self._names, dashboard.runs, strict=True)
        ]
        # Columns that differ only in their code are told apart by their order.
        self._suffixes = [
            f".{_digest(setup, setups[:index].count(setup))[:4]}"
            if self._names.count(self._names[index]) > 1
            else ""
            for index, setup in enumerate(setups)
        ]

    def next_id(self, listed: ListedFinding) -> str:
        """If a column has one key several times, the later findings get a number appended."""
        bug = _digest(self._names[listed.column], tuple(finding_key(listed.finding)))
        self._given[listed.column, bug] += 1
        repeat = self._given[listed.column, bug]
        return f"{bug}{f'-{repeat}' if repeat > 1 else ''}{self._suffixes[listed.column]}"

    def old_id(self, listed: ListedFinding) -> str | None:
        """The id in links from earlier releases, which was made from the column's label."""
        label = self._labels[listed.column]
        if label == self._names[listed.column]:
            return None
        return _digest(label, tuple(finding_key(listed.finding)))


def _digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:10]
