"""Findings that are known, so that a run fails on new ones only. Any check may have them."""

import json
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.files import write_atomically
from mtpcheck._internal.results.model import Finding, Note, Run
from mtpcheck._internal.results.records import read_record

SCHEMA = 1
GONE = "no longer occurs"


@dataclass(frozen=True)
class Entry:
    """A known finding. It has no line, so it outlives edits around it."""

    check: str
    rule: str
    subject: str
    path: str | None = None
    reason: str | None = None

    def matches(self, finding: Finding) -> bool:
        same = (self.check, self.rule, self.subject) == (
            finding.check,
            finding.rule,
            finding.subject,
        )
        return same and same_file(self.path, finding.path)


@dataclass(frozen=True)
class _Baseline:
    known: tuple[Entry, ...]


def same_file(first: str | None, second: str | None) -> bool:
    """Whether two paths may be one file, seen from different roots."""
    if first is None or second is None:
        return first == second
    first, second = _spelling(first), _spelling(second)
    return f"/{first}".endswith(f"/{second}") or f"/{second}".endswith(f"/{first}")


def _spelling(path: str) -> str:
    """One form for a name that macOS has decomposed, or that an ASCII locale could not decode."""
    with suppress(UnicodeError):
        path = path.encode(errors="surrogateescape").decode()
    return unicodedata.normalize("NFC", path)


def load_baseline(path: Path) -> tuple[Entry, ...]:
    """Raises UsageError for a file that is missing, cut short or of a newer format."""
    return read_record(_Baseline, path, "baseline", SCHEMA).known


def save_baseline(path: Path, run: Run, covered: Sequence[str] | None = None) -> int:
    """Write a run's findings as the known ones, and give their number.

    Reasons are kept, and so are the entries that this run could not have found: those of other
    checks, and those in files other than the `covered` ones.
    """
    old = load_baseline(path) if path.exists() else ()
    entries = [entry for entry in old if not _was_looked_for(entry, run, covered)]
    for finding in run.findings:
        before = next((entry for entry in old if entry.matches(finding)), None)
        entries.append(before or Entry(finding.check, finding.rule, finding.subject, finding.path))
    entries = sorted(set(entries), key=lambda e: (e.path or "", e.check, e.rule, e.subject))
    document = {"schema": SCHEMA, "known": [asdict(entry) for entry in entries]}
    try:
        write_atomically(path, json.dumps(document, indent=2, ensure_ascii=False) + "\n")
    except OSError as error:
        raise UsageError(f"cannot write baseline {path}: {error.strerror}") from error
    return len(entries)


def apply_baseline(run: Run, entries: Sequence[Entry], covered: Sequence[str] | None = None) -> Run:
    """The run with its known findings turned into warnings that say so.

    An entry that no longer occurs becomes a note "no longer occurs" of its check. `covered` names
    the files that were looked at, where that was not all.
    """
    by_subject: dict[str, list[Entry]] = {}
    for entry in entries:
        by_subject.setdefault(entry.subject, []).append(entry)
    findings, met = [], set()
    for finding in run.findings:
        fitting = [e for e in by_subject.get(finding.subject, ()) if e.matches(finding)]
        met.update(fitting)
        if fitting:
            note = Note("known", fitting[0].reason or "it is in the baseline")
            finding = replace(finding, severity="warning", notes=(*finding.notes, note))
        findings.append(finding)
    gone = [entry for entry in entries if entry not in met and _was_looked_for(entry, run, covered)]
    checks = [
        replace(check, notes=check.notes + tuple(_gone(e) for e in gone if e.check == check.check))
        for check in run.checks
    ]
    return with_findings(replace(run, checks=checks), findings)


def is_known(finding: Finding) -> bool:
    return any(note.label == "known" for note in finding.notes)


def with_findings(run: Run, findings: list[Finding]) -> Run:
    """The run with fewer or milder findings. A check that is left without an error passes."""
    failed = {finding.check for finding in findings if finding.severity == "error"}
    checks = [
        replace(check, verdict="pass")
        if check.verdict == "fail" and check.check not in failed
        else check
        for check in run.checks
    ]
    return replace(run, checks=checks, findings=findings)


def without_gone(run: Run) -> Run:
    """The run with no word on the baseline's entries that it did not find."""
    checks = [replace(c, notes=tuple(n for n in c.notes if n.label != GONE)) for c in run.checks]
    return replace(run, checks=checks)


def _gone(entry: Entry) -> Note:
    return Note(GONE, f"{entry.rule}: {entry.subject}", entry.path)


def _was_looked_for(entry: Entry, run: Run, covered: Sequence[str] | None) -> bool:
    decided = any(c.check == entry.check and c.verdict in ("pass", "fail") for c in run.checks)
    in_view = covered is None or any(same_file(entry.path, path) for path in covered)
    return decided and in_view and not run.interrupted
