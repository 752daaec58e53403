"""What checking some modules gave. Processes send these back, and they are added up."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from mtpcheck.checks._advice import Fix
from mtpcheck.results._model import Finding


class CallRecord(NamedTuple):
    """What became of one call site. Only kept on request."""

    path: str
    line: int
    column: int
    name: str
    status: str  # "bound", "failed", "outside" or "unresolved"
    detail: str
    definitions: tuple[tuple[str, int, str], ...]  # path, line, signature


@dataclass
class Outcome:
    findings: list[Finding] = field(default_factory=list)
    fixes: dict[Finding, Fix] = field(default_factory=dict)
    records: list[CallRecord] = field(default_factory=list)
    calls: Counter[str] = field(default_factory=Counter)
    unresolved: Counter[str] = field(default_factory=Counter)  # by reason
    cases: Counter[str] = field(default_factory=Counter)  # by check
    seconds: dict[str, float] = field(default_factory=dict)
    skipped: list[tuple[str, str]] = field(default_factory=list)

    def add(self, other: "Outcome") -> None:
        self.findings += other.findings
        self.fixes |= other.fixes
        self.records += other.records
        self.calls += other.calls
        self.unresolved += other.unresolved
        self.cases += other.cases
        self.skipped += other.skipped
        for check, seconds in other.seconds.items():
            self.seconds[check] = max(seconds, self.seconds.get(check, 0.0))
