"""The result of checking some modules. Workers send these back, and the scan adds them up."""

from collections import Counter
from dataclasses import astuple, dataclass, field
from typing import Any, NamedTuple

from mtpcheck._internal.results.model import Finding, Note
from mtpcheck._internal.static.parse import ir

# The fields of a finding that the source checks set, apart from its notes.
_FINDING_FIELDS = ("check", "rule", "severity", "message", "path", "line", "subject")


@dataclass(frozen=True)
class Fix:
    """The keyword arguments that `--fix` adds to one call."""

    path: str  # absolute
    span: ir.Span
    source: str  # the call's text before the fix
    arguments: tuple[tuple[str, str], ...]  # each keyword, and the source of its value


class Definition(NamedTuple):
    """Where a callee is defined."""

    path: str
    line: int
    signature: str


class CallRecord(NamedTuple):
    """What the `calls` check made of one call site. These are only kept on request."""

    path: str
    line: int
    column: int
    name: str
    status: str  # "bound", "failed", "outside" or "unresolved"
    detail: str
    definitions: tuple[Definition, ...]


@dataclass
class Outcome:
    """Findings and statistics, which the checks add to as they run."""

    findings: list[Finding] = field(default_factory=list)
    fixes: dict[Finding, Fix] = field(default_factory=dict)
    records: list[CallRecord] = field(default_factory=list)
    calls: Counter[str] = field(default_factory=Counter)  # by status
    unresolved: Counter[str] = field(default_factory=Counter)  # by reason
    cases: Counter[str] = field(default_factory=Counter)  # by check
    seconds: dict[str, float] = field(default_factory=dict)  # by check
    skipped: list[tuple[str, str, str]] = field(default_factory=list)  # check, path and reason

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

    def to_plain(self) -> tuple[Any, ...]:
        """Convert to builtin types, for the cache. Call records and times are left out."""
        findings = []
        for finding in self.findings:
            fields = {name: getattr(finding, name) for name in _FINDING_FIELDS}
            fix = self.fixes.get(finding)
            plain_fix = (fix.path, tuple(fix.span), fix.source, fix.arguments) if fix else None
            findings.append((fields, [astuple(note) for note in finding.notes], plain_fix))
        return (findings, dict(self.calls), dict(self.unresolved), dict(self.cases))

    @classmethod
    def from_plain(cls, plain: tuple[Any, ...]) -> "Outcome":
        findings, calls, unresolved, cases = plain
        outcome = cls(calls=Counter(calls), unresolved=Counter(unresolved), cases=Counter(cases))
        for fields, notes, plain_fix in findings:
            finding = Finding(**fields, notes=tuple(Note(*note) for note in notes))
            outcome.findings.append(finding)
            if plain_fix:
                path, span, source, arguments = plain_fix
                outcome.fixes[finding] = Fix(path, ir.Span(*span), source, arguments)
        return outcome
