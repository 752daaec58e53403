"""Reads, writes and applies a baseline: a file of known findings that do not fail a run.

A baseline can list the findings of any check. A listed finding is still reported, as a warning.
An entry that the run looked for and did not find is stale, and is reported in a note.
"""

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
#: The label of the note that a check gets for each stale entry.
STALE_LABEL = "no longer occurs"


@dataclass(frozen=True)
class BaselineEntry:
    """One known finding. It has no line number, so it still matches after nearby code is edited."""

    check: str
    rule: str
    subject: str
    path: str | None = None
    reason: str | None = None

    def matches(self, finding: Finding) -> bool:
        return (
            self.check == finding.check
            and self.rule == finding.rule
            and self.subject == finding.subject
            and _same_file(self.path, finding.path)
        )


@dataclass(frozen=True)
class _BaselineFile:
    known: tuple[BaselineEntry, ...]


def load_baseline(path: Path) -> tuple[BaselineEntry, ...]:
    """Read a baseline. Raises UsageError if it is missing, truncated or of a newer format."""
    return read_record(_BaselineFile, path, "baseline", SCHEMA).known


def save_baseline(path: Path, run: Run, covered: Sequence[str] | None = None) -> int:
    """Write a run's findings to the baseline, and return the number of entries in it.

    Existing entries keep their reasons. Entries that this run could not have found are kept too:
    those of other checks, and those in files other than the `covered` ones.
    """
    previous = load_baseline(path) if path.exists() else ()
    entries = [entry for entry in previous if not _was_looked_for(entry, run, covered)]
    for finding in run.findings:
        listed = next((entry for entry in previous if entry.matches(finding)), None)
        entries.append(
            listed or BaselineEntry(finding.check, finding.rule, finding.subject, finding.path)
        )
    entries = sorted(set(entries), key=lambda e: (e.path or "", e.check, e.rule, e.subject))
    document = {"schema": SCHEMA, "known": [asdict(entry) for entry in entries]}
    try:
        write_atomically(path, json.dumps(document, indent=2, ensure_ascii=False) + "\n")
    except OSError as error:
        raise UsageError(f"cannot write baseline {path}: {error.strerror}") from error
    return len(entries)


def apply_baseline(
    run: Run, entries: Sequence[BaselineEntry], covered: Sequence[str] | None = None
) -> Run:
    """Return the run with each listed finding downgraded to a warning with a "known" note.

    Each stale entry becomes a note on its check. If the run looked at only some of the files,
    `covered` names them, so that entries in the other files do not count as stale.
    """
    by_subject: dict[str, list[BaselineEntry]] = {}
    for entry in entries:
        by_subject.setdefault(entry.subject, []).append(entry)
    findings, matched = [], set()
    for finding in run.findings:
        matches = [entry for entry in by_subject.get(finding.subject, ()) if entry.matches(finding)]
        matched.update(matches)
        if matches:
            finding = as_known(finding, matches[0].reason or "it is in the baseline")
        findings.append(finding)
    stale = [e for e in entries if e not in matched and _was_looked_for(e, run, covered)]
    checks = []
    for check in run.checks:
        notes = tuple(_stale_note(entry) for entry in stale if entry.check == check.check)
        checks.append(replace(check, notes=check.notes + notes))
    return with_findings(replace(run, checks=checks), findings)


def as_known(finding: Finding, reason: str) -> Finding:
    """Return the finding as one that does not fail a run, with a note that gives the reason."""
    return replace(
        finding,
        severity="warning",
        known=True,
        own_severity=finding.own_severity or finding.severity,
        notes=(*finding.notes, Note("known", reason)),
    )


def is_known(finding: Finding) -> bool:
    """Whether the finding is excused. Results of earlier releases say so only in a note."""
    return finding.known or any(note.label == "known" for note in finding.notes)


def with_findings(run: Run, findings: list[Finding]) -> Run:
    """Return the run with a filtered or downgraded list of findings.

    A failed check that has no error left becomes a pass.
    """
    failed = {finding.check for finding in findings if finding.severity == "error"}
    checks = [
        replace(check, verdict="pass")
        if check.verdict == "fail" and check.check not in failed
        else check
        for check in run.checks
    ]
    return replace(run, checks=checks, findings=findings)


def without_stale_notes(run: Run) -> Run:
    """Return the run without the notes about stale baseline entries."""
    checks = [
        replace(check, notes=tuple(note for note in check.notes if note.label != STALE_LABEL))
        for check in run.checks
    ]
    return replace(run, checks=checks)


def _stale_note(entry: BaselineEntry) -> Note:
    return Note(STALE_LABEL, f"{entry.rule}: {entry.subject}", entry.path)


def _was_looked_for(entry: BaselineEntry, run: Run, covered: Sequence[str] | None) -> bool:
    """Whether the run would have reported the entry's finding, had the bug still been there."""
    has_verdict = any(
        check.check == entry.check and check.verdict in ("pass", "fail") for check in run.checks
    )
    is_covered = covered is None or any(_same_file(entry.path, path) for path in covered)
    return has_verdict and is_covered and not run.interrupted


def _same_file(first: str | None, second: str | None) -> bool:
    """Whether two relative paths can name the same file, starting from different roots."""
    if first is None or second is None:
        return first == second
    first, second = _normalize(first), _normalize(second)
    return f"/{first}".endswith(f"/{second}") or f"/{second}".endswith(f"/{first}")


def _normalize(path: str) -> str:
    """Return one spelling for a non-ASCII path on every system.

    macOS decomposes accented letters, and under an ASCII locale Python decodes them as surrogates.
    """
    with suppress(UnicodeError):
        path = path.encode(errors="surrogateescape").decode()
    return unicodedata.normalize("NFC", path)
