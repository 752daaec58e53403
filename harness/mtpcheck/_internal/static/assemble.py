"""Turns the raw outcome of the checks into a run: filtered, deduplicated and counted."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from mtpcheck._internal.results.model import CheckResult, Finding, Note, Run
from mtpcheck._internal.static.index.index import Index
from mtpcheck._internal.static.rules.catalogue import names_rule
from mtpcheck._internal.static.rules.outcome import CallRecord, Fix, Outcome
from mtpcheck._internal.static.settings import Settings
from mtpcheck._internal.static.suppress import Suppressions

_STATUSES = ("bound", "failed", "outside", "unresolved")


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
    reported = _unsuppressed(index, relevant, settings)
    findings = _with_unique_subjects(reported)
    pairs = zip(reported, findings, strict=True)
    fixes = {new: total.fixes[old] for old, new in pairs if old in total.fixes}
    skipped = tuple(
        Note("not read", reason, index.relative(path))
        for path, reason in sorted(index.skipped + total.skipped)
        if path in selected or not path.endswith(".py")
    )
    stats = {
        "files": sum(module.was_read and module.path in selected for module in index.modules),
        "call_sites": total.calls.total(),
        "resolved": total.calls["bound"] + total.calls["failed"],
        **{status: total.calls[status] for status in _STATUSES},
        "files_not_read": len(skipped),
        "suppressed": len(relevant) - len(reported),
    }
    results = [_check_result(check, total, findings, skipped, stats["files"]) for check in checks]
    return Scan(Run(results, findings, stats), index.root, fixes, sorted(total.records))


def _check_result(
    check: str, total: Outcome, findings: list[Finding], skipped: tuple[Note, ...], files: int
) -> CheckResult:
    if not files:
        reason = "no file could be read" if skipped else "every file is excluded"
        return CheckResult(check, "not-run", reason, notes=skipped)
    failed = any(finding.check == check and finding.severity == "error" for finding in findings)
    reasons = sorted(total.unresolved, key=lambda cause: (-total.unresolved[cause], cause))
    notes = [
        Note("unresolved", f"{total.unresolved[cause]:,}: {cause}")
        for cause in reasons
        if check == "calls"
    ]
    seconds = round(total.seconds.get(check, 0.0), 2)
    verdict = CheckResult(check, "pass", None, total.cases[check], seconds, (*skipped, *notes))
    return replace(verdict, verdict="fail") if failed else verdict


def _absolute(index: Index, path: str | None) -> str:
    return os.path.normpath(index.root / (path or ""))


def _is_selected(index: Index, finding: Finding, settings: Settings) -> bool:
    """Whether a finding touches a selected file, through its own path or one in a note.

    A shared write thus belongs both to the writer's file and to the holder's.
    """
    own_path = _absolute(index, finding.path)
    places = [own_path, *(_absolute(index, note.path) for note in finding.notes if note.path)]
    return not settings.excludes(own_path) and any(path in index.layout.selected for path in places)


def _unsuppressed(index: Index, findings: list[Finding], settings: Settings) -> list[Finding]:
    modules = {module.path: module for module in index.modules}
    comments = cache(lambda path: Suppressions(modules[_absolute(index, path)]))
    return [
        finding
        for finding in findings
        if not any(names_rule(name, finding.check, finding.rule) for name in settings.ignore)
        and not comments(finding.path).covers(finding)
    ]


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

    A named holder that is read later beats a loop, and a real run beats a graph capture.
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
