"""Turns the raw outcome of the checks into a run: filtered, deduplicated and counted."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from mtpcheck._internal.results.model import CheckResult, Finding, Note, Run, Verdict
from mtpcheck._internal.results.source_pairing import NOT_READ
from mtpcheck._internal.static.index.index import Index
from mtpcheck._internal.static.rules.outcome import CallRecord, Fix, Outcome
from mtpcheck._internal.static.settings import Settings
from mtpcheck._internal.static.suppress import BAD_COMMENT, Suppressions
from mtpcheck._internal.static.unread import unread_files, unread_reason

_STATUSES = ("bound", "failed", "outside", "unresolved")
_Comments = Callable[[str | None], Suppressions]  # by the path of a finding


@dataclass
class Scan:
    """A run, with the extras that only the `scan` command uses."""

    run: Run
    root: Path
    fixes: dict[Finding, Fix]
    records: list[CallRecord]


def assemble(index: Index, total: Outcome, checks: Sequence[str], settings: Settings) -> Scan:
    selected = index.layout.selected
    relevant = _deduplicated(
        [finding for finding in total.findings if _is_selected(index, finding, settings)]
    )
    modules = {index.relative(module.path): module for module in index.modules}
    comments = cache(lambda path: Suppressions(modules[path]))
    reported = _unsuppressed(relevant, comments, settings)
    findings = [
        replace(
            finding, notes=(*finding.notes, *_bad_comments(comments, finding.path, finding.line))
        )
        for finding in _with_unique_subjects(reported)
    ]
    pairs = zip(reported, findings, strict=True)
    fixes = {new: total.fixes[old] for old, new in pairs if old in total.fixes}
    read = [path for path, module in modules.items() if module.was_read and module.path in selected]
    unread = unread_files(index, total, checks, settings)
    templates = [
        Note(NOT_READ, why, index.relative(p)) for p, why in index.templates if p in selected
    ]
    remarks = [*templates, *(note for path in read for note in _bad_comments(comments, path))]
    stats = {
        "files": len(read),
        "call_sites": total.calls.total(),
        "resolved": total.calls["bound"] + total.calls["failed"],
        **{status: total.calls[status] for status in _STATUSES},
        "files_not_read": len(
            {note.path for notes in (templates, *unread.values()) for note in notes}
        ),
        "files_excluded": len(index.layout.excluded),
        "suppressed": len(relevant) - len(reported),
    }
    results = [
        _check_result(check, total, findings, unread[check], remarks, len(read)) for check in checks
    ]
    return Scan(Run(results, findings, stats), index.root, fixes, sorted(total.records))


def _check_result(
    check: str,
    total: Outcome,
    findings: list[Finding],
    unread: list[Note],
    remarks: list[Note],
    files: int,
) -> CheckResult:
    reason, notes = unread_reason(unread), [*unread, *remarks]
    if not files:
        reason = f"no file could be read: {unread_reason(notes)}" if notes else None
        return CheckResult(check, "not-run", reason or "every file is excluded", notes=tuple(notes))
    if check == "calls":
        causes = sorted(total.unresolved, key=lambda cause: (-total.unresolved[cause], cause))
        notes += [Note("unresolved", f"{total.unresolved[cause]:,}: {cause}") for cause in causes]
    failed = any(finding.check == check and finding.severity == "error" for finding in findings)
    verdict: Verdict = "fail" if failed else "inconclusive" if unread else "pass"
    seconds = round(total.seconds.get(check, 0.0), 2)
    return CheckResult(check, verdict, reason, total.cases[check], seconds, tuple(notes))


def _absolute(index: Index, path: str | None) -> str:
    return os.path.normpath(index.root / (path or ""))


def _is_selected(index: Index, finding: Finding, settings: Settings) -> bool:
    """Whether a finding touches a selected file, through its own path or one in a note.

    A shared write thus belongs both to the writer's file and to the holder's.
    """
    own_path = _absolute(index, finding.path)
    places = [own_path, *(_absolute(index, note.path) for note in finding.notes if note.path)]
    return not settings.excludes(own_path) and any(path in index.layout.selected for path in places)


def _unsuppressed(
    findings: list[Finding], comments: _Comments, settings: Settings
) -> list[Finding]:
    return [
        finding
        for finding in findings
        if not settings.ignores(finding) and not comments(finding.path).covers(finding)
    ]


def _bad_comments(comments: _Comments, path: str | None, at_line: int | None = None) -> list[Note]:
    return [Note(BAD_COMMENT, text, path, line) for line, text in comments(path).problems(at_line)]


def _deduplicated(findings: list[Finding]) -> list[Finding]:
    """Keep one finding per subject, and sort them by location.

    Many holders may lead to the same write, and many classes to the same constructor.
    """
    kept: dict[object, Finding] = {}
    for number, finding in enumerate(sorted(findings, key=_strongest_first)):
        key = number if finding.check == "calls" else (finding.rule, finding.path, finding.subject)
        kept.setdefault(key, finding)
    return sorted(
        kept.values(),
        key=lambda finding: (finding.path or "", finding.line or 0, finding.check, finding.subject),
    )


def _strongest_first(finding: Finding) -> tuple[object, ...]:
    """A sort key that puts the most convincing of several duplicates first.

    A named holder that is read later ranks above a loop, and a real run above a graph capture.
    """
    is_read = any(note.label == "read at" for note in finding.notes)
    is_dry = any("capture" in note.text for note in finding.notes if note.label == "passed at")
    return (finding.severity, finding.line or 0, not is_read, is_dry, -len(finding.notes))


def _with_unique_subjects(findings: list[Finding]) -> list[Finding]:
    """Append " #2", " #3" and so on where findings of one file and rule share a subject."""
    seen: Counter[object] = Counter()
    numbered = []
    for finding in findings:
        key = (finding.rule, finding.path, finding.subject)
        seen[key] += 1
        suffix = f" #{seen[key]}" if seen[key] > 1 else ""
        numbered.append(replace(finding, subject=finding.subject + suffix))
    return numbered
