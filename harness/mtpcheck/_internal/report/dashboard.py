"""Works out what the HTML page and the Markdown summary show.

A dashboard is a matrix with a row for each check and a column for each engine, and a list of
findings. A column holds the engine's latest run, merged from its shards, and its earlier runs,
against which, and against its gate, each finding is new, known or fixed.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import Literal, NamedTuple
from urllib.parse import quote

from mtpcheck._internal.report.verdict import Headline, headline_of
from mtpcheck._internal.results.baseline import is_known
from mtpcheck._internal.results.changes import Changes, changes_by_run, finding_key, own_severity
from mtpcheck._internal.results.confirmed import merge_confirmed
from mtpcheck._internal.results.kernel_faults import is_kernel_fault
from mtpcheck._internal.results.model import CHECKS, SOURCE_CHECKS, Finding, Run
from mtpcheck._internal.results.shards import (
    group_shards,
    merge_by_night,
    merge_shards,
    same_code,
    same_setup,
)

#: A finding is "found" when there is no gate and no earlier run to tell whether it is new.
Status = Literal["new", "found", "known", "unchecked", "fixed"]

_STATUS_ORDER = {"new": 0, "found": 1, "known": 2, "unchecked": 3, "fixed": 4}
_SAFE_URL = re.compile(r"https://[\w.:/~-]+", re.ASCII)


@dataclass(frozen=True)
class ListedFinding:
    """One item in a dashboard's list of findings."""

    column: int  # an index into `Dashboard.columns`
    status: Status
    finding: Finding
    first_seen: str | None
    checks: tuple[str, ...]  # the finding's own check, and the checks that crashed on its line
    doubt: str | None  # why it was not rechecked

    @property
    def is_present(self) -> bool:
        """Whether the latest run has the finding. If not, its lines and replay file are old."""
        return self.status not in ("fixed", "unchecked")


@dataclass
class Column:
    """The runs of one copy of an engine."""

    label: str
    shards: list[Run]
    run: Run  # the shards, merged
    earlier: list[Run]  # oldest first

    @cached_property
    def changes(self) -> list[Changes]:
        """What changed in each of the earlier runs, and lastly in the latest run."""
        return changes_by_run([*self.earlier, self.run])

    @cached_property
    def source_url(self) -> str | None:
        """The URL prefix of the engine's files on its code host, at the commit that was checked."""
        engine = self.run.engine
        if not (engine and engine.commit and _SAFE_URL.fullmatch(engine.remote or "")):
            return None
        return f"{engine.remote}/blob/{_quote_path(f'{engine.commit}/{engine.folder}')}"

    def source_link(self, path: str | None, line: int | None) -> str | None:
        """The URL of a line. An edited file has none, as it differs from the commit."""
        edited = self.run.engine.edited if self.run.engine else ()
        if self.source_url is None or path is None or path in edited:
            return None
        anchor = f"#L{line}" if line else ""
        return f"{self.source_url}{_quote_path(path)}{anchor}"


class Dashboard:
    """The latest runs of some engines, each compared with its earlier runs."""

    def __init__(self, runs: Sequence[Run], earlier: Sequence[Run] = ()) -> None:
        """`earlier` has the past runs of all the engines, oldest first."""
        shards = group_shards(runs)
        latest = [merge_shards(group) for group in shards]
        histories: list[list[Run]] = [[] for _ in latest]
        for past in earlier:
            for index in _matching_columns(past, latest):
                histories[index].append(past)
        self.columns = [
            Column(label, shards[index], latest[index], merge_by_night(histories[index]))
            for index, label in enumerate(_column_labels(latest))
        ]

    @property
    def runs(self) -> list[Run]:
        return [column.run for column in self.columns]

    @property
    def has_earlier_runs(self) -> bool:
        return any(column.earlier for column in self.columns)

    @property
    def status(self) -> int:
        """The worst exit status of the runs. An interrupted run gives 3, or 1 if it has errors."""
        if any(run.errors for run in self.runs):
            return 1
        return 3 if any(run.exit_status() for run in self.runs) else 0

    @property
    def headline(self) -> Headline:
        status = 130 if any(run.interrupted for run in self.runs) else self.status
        return headline_of(status, [*map(merge_confirmed, self.runs)], self.has_earlier_runs)

    @property
    def checks(self) -> list[str]:
        """The rows of the matrix. A check that was not selected, or ran last time, has one too."""
        columns = [column for column in self.columns if not self.is_shown_as_row(column)]
        runs = [run for column in columns for run in (column.run, *column.earlier[-1:])]
        names = dict.fromkeys(check.check for run in runs for check in run.checks)
        names |= dict.fromkeys(name for column in columns for name in column.run.not_selected)
        return sorted(names, key=lambda name: CHECKS.index(name) if name in CHECKS else len(CHECKS))

    def is_shown_as_row(self, column: Column) -> bool:
        """Whether the column is drawn as an extra row under the engines.

        That is so for a run with one check of its own and no engine, such as the GPU tests.
        """
        if column.run.engine or len(column.run.checks) != 1:
            return False
        others = [run for run in self.runs if run is not column.run]
        other_checks = {check.check for run in others for check in run.checks}
        return any(run.engine for run in others) and column.run.checks[0].check not in other_checks

    @cached_property
    def findings(self) -> list[ListedFinding]:
        """The findings of all columns, the most important first."""
        findings = [
            listed
            for index, column in enumerate(self.columns)
            for listed in _list_findings(index, column)
        ]
        speculative_paths = {file.path for run in self.runs for file in run.unreached}
        return sorted(
            findings,
            key=lambda listed: (
                _STATUS_ORDER[listed.status],
                is_known(listed.finding),
                own_severity(listed.finding) != "error",
                # A failure that was observed at run time comes before one that was only predicted.
                set(listed.checks) <= set(SOURCE_CHECKS),
                listed.finding.path not in speculative_paths,
            ),
        )


def _list_findings(index: int, column: Column) -> list[ListedFinding]:
    """List one column's findings, each with its status.

    Statuses are worked out from what each check reported. Only after that are the findings of one
    bug merged into one item.
    """
    changes = column.changes[-1]
    new_keys = {finding_key(finding) for finding in changes.new}
    new_status: Status = "new" if column.earlier or column.run.gate else "found"
    by_status: dict[Status, list[Finding]] = {
        "known": column.run.findings,  # those in `new_keys` get `new_status` below
        "unchecked": changes.unchecked,
        "fixed": changes.fixed,
    }
    listed = []
    for status, findings in by_status.items():
        # A finding that was not rechecked stays apart, because it has a reason of its own.
        bugs = (
            findings if status == "unchecked" else merge_confirmed(Run(findings=findings)).findings
        )
        merged_checks: dict[object, list[str]] = {}
        for merged in set(findings) - set(bugs):
            location = (merged.path, merged.line, merged.severity)
            merged_checks.setdefault(location, []).append(merged.check)
        for bug in bugs:
            checks = {bug.check}
            if bug.check == "calls" or bug.rule == "crash" or is_kernel_fault(bug):
                checks.update(merged_checks.get((bug.path, bug.line, bug.severity), []))
            key = finding_key(bug)
            is_new = status == "known" and key in new_keys and not is_known(bug)
            listed.append(
                ListedFinding(
                    column=index,
                    status=new_status if is_new else status,
                    finding=bug,
                    first_seen=changes.first_seen.get(key),
                    checks=tuple(sorted(checks)),
                    doubt=changes.doubts.get(key) if status == "unchecked" else None,
                )
            )
    return listed


def _quote_path(path: str) -> str:
    return quote(path, errors="replace")


def run_name(run: Run) -> str:
    if run.engine:
        return run.engine.name
    checks = {check.check for check in run.checks}
    return "source" if checks <= set(SOURCE_CHECKS) else ", ".join(sorted(checks))


class _Qualifiers(NamedTuple):
    """What can be added to a column's label to make it unique, in the order of preference."""

    version: str | None = ""
    device: str | None = ""
    model: str = ""
    args: str = ""
    commit: str = ""
    folder: str = ""
    number: str = ""


def _column_labels(runs: Sequence[Run]) -> list[str]:
    """Label each run with its engine's name, plus whatever tells it from others of that name."""
    all_have_commits = all(run.engine and run.engine.commit for run in runs)
    qualifiers = [
        _qualifiers(run, number, all_have_commits) for number, run in enumerate(runs, start=1)
    ]
    labels = [run_name(run) for run in runs]
    for values in zip(*qualifiers, strict=True):
        pairs = list(zip(labels, values, strict=True))
        distinct_values = Counter(label for label, _ in set(pairs))
        labels = [
            f"{label} ({value})" if value and distinct_values[label] > 1 else label
            for label, value in pairs
        ]
    return labels


def _qualifiers(run: Run, number: int, with_commit: bool) -> _Qualifiers:
    engine = run.engine
    if engine is None:
        return _Qualifiers(number=str(number))
    return _Qualifiers(
        version=engine.version,
        device=engine.device,
        model=PurePath(engine.model or "").name,
        args=" ".join(engine.args),
        commit=(engine.commit or "")[:9] if with_commit else "",
        folder=PurePath(engine.root).name,
        number=str(number),
    )


class _Similarity(NamedTuple):
    """How alike two runs are. Tuples compare in order, so an earlier field weighs more."""

    setup: bool
    root: bool = False
    code: bool = False
    version: bool = False


def _matching_columns(past: Run, latest: Sequence[Run]) -> list[int]:
    """The indices of the latest runs that `past` is an earlier run of: those most similar to it."""
    scores = [_similarity(past, run) for run in latest]
    return [index for index, score in enumerate(scores) if score.setup and score == max(scores)]


def _similarity(past: Run, run: Run) -> _Similarity:
    if past.engine is None or run.engine is None:
        return _Similarity(setup=past.engine is run.engine and run_name(past) == run_name(run))
    return _Similarity(
        setup=same_setup(past, run),
        root=past.engine.root == run.engine.root,
        code=same_code(past, run),
        version=past.engine.version == run.engine.version,
    )
