"""What a page or a summary shows: each engine's latest run, against its earlier ones."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import Literal
from urllib.parse import quote

from mtpcheck._internal.report.terminal import verdict_line
from mtpcheck._internal.results.baseline import GONE
from mtpcheck._internal.results.changes import Changes, identity, timeline
from mtpcheck._internal.results.confirmed import as_bugs
from mtpcheck._internal.results.model import CHECKS, SOURCE_CHECKS, Finding, Note, Run
from mtpcheck._internal.results.shards import merged, nights_of, same_code, same_setup, shards_of

#: "found" is for a finding that may be new or old, as there is no earlier run to tell.
Status = Literal["new", "found", "known", "unchecked", "fixed"]

_ADDRESS = re.compile(r"https://[\w.:/~-]+", re.ASCII)


@dataclass(frozen=True)
class Entry:
    column: int
    status: Status
    finding: Finding
    since: str | None
    checks: tuple[str, ...]  # its own, and those that crashed on its line

    @property
    def is_present(self) -> bool:
        """Otherwise its lines and its replay file are those of an earlier run."""
        return self.status not in ("fixed", "unchecked")


@dataclass
class Column:
    """One copy of an engine."""

    label: str
    shards: list[Run]
    run: Run  # the shards as one
    earlier: list[Run]

    @cached_property
    def timeline(self) -> list[Changes]:
        return timeline([*self.earlier, self.run])

    @cached_property
    def source_address(self) -> str | None:
        """What a path is appended to, to give its page at the commit that was checked."""
        engine = self.run.engine
        if not (engine and engine.commit and _ADDRESS.fullmatch(engine.remote or "")):
            return None
        return f"{engine.remote}/blob/{_quoted(f'{engine.commit}/{engine.folder}')}"

    def link(self, finding: Finding) -> str | None:
        """None for a file that was edited, as its lines are not those of the commit."""
        edited = self.run.engine.edited if self.run.engine else ()
        if self.source_address is None or finding.path is None or finding.path in edited:
            return None
        line = f"#L{finding.line}" if finding.line else ""
        return f"{self.source_address}{_quoted(finding.path)}{line}"


class Board:
    def __init__(self, runs: Sequence[Run], earlier: Sequence[Run] = ()) -> None:
        """`earlier` are past runs of any engine, oldest first."""
        groups = shards_of(runs)
        latest = [merged(group) for group in groups]
        homes = [_homes(past, latest) for past in earlier]
        self.columns = [
            Column(
                label,
                groups[n],
                latest[n],
                nights_of(past for past, home in zip(earlier, homes, strict=True) if n in home),
            )
            for n, label in enumerate(_labels(latest))
        ]

    @property
    def runs(self) -> list[Run]:
        return [column.run for column in self.columns]

    @property
    def compared(self) -> bool:
        return any(column.earlier for column in self.columns)

    @property
    def status(self) -> int:
        """The worst exit status. A stopped run has no verdict, but an error in it stands."""
        if any(run.errors for run in self.runs):
            return 1
        return 3 if any(run.exit_status() for run in self.runs) else 0

    @property
    def headline(self) -> str:
        stopped = any(run.interrupted for run in self.runs)
        return verdict_line(130 if stopped else self.status, [*map(as_bugs, self.runs)])

    @property
    def checks(self) -> list[str]:
        """The rows of the matrix. A check that ran last time keeps its row when it is dropped."""
        columns = [column for column in self.columns if not self.is_row(column)]
        runs = [run for column in columns for run in (column.run, *column.earlier[-1:])]
        names = dict.fromkeys(check.check for run in runs for check in run.checks)
        return sorted(names, key=lambda name: CHECKS.index(name) if name in CHECKS else len(CHECKS))

    def is_row(self, column: Column) -> bool:
        """One check of no engine, such as a test suite, is shown as a row under the engines."""
        if column.run.engine or len(column.run.checks) != 1:
            return False
        others = [run for run in self.runs if run is not column.run]
        taken = {check.check for run in others for check in run.checks}
        return any(run.engine for run in others) and column.run.checks[0].check not in taken

    @cached_property
    def entries(self) -> list[Entry]:
        """Every finding, those that matter most first."""
        entries = [
            e for number, column in enumerate(self.columns) for e in _entries(number, column)
        ]
        rank = {"new": 0, "found": 1, "known": 2, "unchecked": 3, "fixed": 4}
        speculative = {file.path for run in self.runs for file in run.unreached}
        return sorted(
            entries,
            key=lambda e: (
                rank[e.status],
                e.finding.severity != "error",
                set(e.checks) <= set(SOURCE_CHECKS),  # what a run has shown, before what was read
                e.finding.path not in speculative,
            ),
        )


def _entries(number: int, column: Column) -> list[Entry]:
    """Changes are told from what each check found. Only then do one bug's findings become one."""
    now = column.timeline[-1]
    new = {identity(finding) for finding in now.new}
    fresh: Status = "new" if column.earlier else "found"
    lists: dict[Status, list[Finding]] = {
        "known": column.run.findings,  # or new
        "unchecked": now.unchecked,
        "fixed": now.fixed + _gone_from_baseline(column.run, now.fixed),
    }
    entries = []
    for status, findings in lists.items():
        bugs = as_bugs(Run(findings=findings)).findings
        folded: dict[object, list[str]] = {}
        for finding in set(findings) - set(bugs):
            folded.setdefault((finding.path, finding.line, finding.severity), []).append(
                finding.check
            )
        for bug in bugs:
            others = folded.get((bug.path, bug.line, bug.severity), [])
            stands_for = others if bug.check == "calls" or bug.rule == "crash" else []
            checks, key = tuple(sorted({bug.check, *stands_for})), identity(bug)
            own = fresh if key in new else status
            entries.append(Entry(number, own, bug, now.since.get(key), checks))
    return entries


def _quoted(path: str) -> str:
    return quote(path, errors="replace")


def _name(run: Run) -> str:
    if run.engine:
        return run.engine.name
    checks = {check.check for check in run.checks}
    return "source" if checks <= set(SOURCE_CHECKS) else ", ".join(sorted(checks))


def _labels(runs: Sequence[Run]) -> list[str]:
    """Each engine's name, with as much more as it takes to tell them apart."""
    labels = [_name(run) for run in runs]
    traits = [
        (e.version, e.device, PurePath(e.model or "").name, " ".join(e.args),
         (e.commit or "")[:9] if all(r.engine and r.engine.commit for r in runs) else "",
         PurePath(e.root).name)
        if (e := run.engine) else ("",) * 6
        for run in runs
    ]  # fmt: skip
    for values in (*zip(*traits, strict=True), [str(n + 1) for n in range(len(runs))]):
        pairs = list(zip(labels, values, strict=True))
        kinds = Counter(label for label, _ in set(pairs))
        labels = [f"{name} ({more})" if more and kinds[name] > 1 else name for name, more in pairs]
    return labels


def _homes(past: Run, latest: Sequence[Run]) -> list[int]:
    """The columns of which a past run is an earlier night: those that it is most like."""

    def likeness(run: Run) -> tuple[bool, ...]:
        if past.engine is None or run.engine is None:
            return (past.engine is run.engine and _name(past) == _name(run),)
        a, b = past.engine, run.engine
        return same_setup(past, run), a.root == b.root, same_code(past, run), a.version == b.version

    scores = [likeness(run) for run in latest]
    return [n for n, score in enumerate(scores) if score[0] and score == max(scores)]


def _gone_from_baseline(run: Run, fixed: list[Finding]) -> list[Finding]:
    """A baseline's entries that no longer occur. All that is known of one is its name."""
    listed = {(finding.check, finding.rule, finding.subject) for finding in fixed}
    advice = (Note("baseline", "it is still listed there; --update-baseline takes it out"),)
    gone = []
    for check in run.checks:
        for note in check.notes:
            rule, _, subject = note.text.partition(": ")
            if note.label == GONE and (check.check, rule, subject) not in listed:
                finding = Finding(
                    check.check, rule, "warning", subject, note.path, subject=subject, notes=advice
                )
                gone.append(finding)
    return gone
