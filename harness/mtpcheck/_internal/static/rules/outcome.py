"""What checking some modules gave. Processes send these back, and they are added up."""

from collections import Counter
from dataclasses import astuple, dataclass, field, replace
from typing import Any, NamedTuple

from mtpcheck._internal.results.model import Finding, Note
from mtpcheck._internal.static.rules.calls.advice import Fix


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
            self.seconds[check] = seconds + self.seconds.get(check, 0.0)

    def plain(self) -> tuple[Any, ...]:
        """As the cache can store it, without the records and the time."""
        findings = [
            (
                (f.check, f.rule, f.severity, f.message, f.path, f.line),
                f.subject,
                [astuple(note) for note in f.notes],
                astuple(self.fixes[f]) if f in self.fixes else None,
            )
            for f in self.findings
        ]
        return (findings, dict(self.calls), dict(self.unresolved), dict(self.cases))

    @classmethod
    def from_plain(cls, plain: tuple[Any, ...]) -> "Outcome":
        findings, calls, unresolved, cases = plain
        outcome = cls(calls=Counter(calls), unresolved=Counter(unresolved), cases=Counter(cases))
        for head, subject, notes, fix in findings:
            notes = tuple(Note(*note) for note in notes)
            outcome.findings.append(replace(Finding(*head), subject=subject, notes=notes))
            if fix:
                outcome.fixes[outcome.findings[-1]] = Fix(*fix)
        return outcome
