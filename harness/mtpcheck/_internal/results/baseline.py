"""Reads, writes and applies a baseline: a file of known findings that do not fail a run.

A baseline can list the findings of any check. An entry excuses one finding, which is still
reported, as a warning. An entry that the run looked for and did not find is stale, and is reported
in a note. `source_pairing` decides which finding an entry stands for.
"""

import json
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.files import write_atomically
from mtpcheck._internal.results.baseline_paths import full_path, locate
from mtpcheck._internal.results.law_record import LawRecord
from mtpcheck._internal.results.model import (
    SOURCE_CHECKS,
    CheckResult,
    Finding,
    Gate,
    Note,
    Run,
    Severity,
)
from mtpcheck._internal.results.records import read_record
from mtpcheck._internal.results.source_pairing import (
    NOT_RECHECKED,
    Sighting,
    excused,
    pair,
    why_not_rechecked,
)
from mtpcheck._internal.results.source_pairing import as_known as as_known
from mtpcheck._internal.results.source_tree import Fingerprint, SourceTree

SCHEMA = 1
#: The reason that is given for an entry without one.
LISTED = "it is in the baseline"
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
    #: Early releases wrote none of the keys below. An entry without a severity excuses either.
    severity: Severity | None = None
    #: The path from the top of the package or project, whichever folder was scanned.
    full_path: str | None = None
    code: Fingerprint | None = None
    #: A hash of the `path` and `subject` that `full_path` and `code` were recorded for.
    digest: str | None = None


@dataclass(frozen=True)
class BaselineFile:
    known: tuple[BaselineEntry, ...]
    #: The scenarios behind the laws' entries. A recorded bug counts only while it has an entry.
    laws: tuple[LawRecord, ...] = ()


def read_baseline(path: Path) -> BaselineFile:
    """Read a baseline. Raises UsageError if it is missing, truncated or of a newer format."""
    return read_record(BaselineFile, path, "baseline", SCHEMA)


def load_baseline(path: Path) -> tuple[BaselineEntry, ...]:
    """Read only the entries of a baseline."""
    return read_baseline(path).known


def save_baseline(
    path: Path, run: Run, tree: SourceTree | None = None, records: Sequence[LawRecord] = ()
) -> int:
    """Write a run's findings to the baseline, and return the number of entries in it.

    Existing entries keep their reasons. Entries that this run could not have found are kept too:
    those of other checks, and those in files that it did not read. Each of `records` replaces the
    one of its law, setup and model.
    """
    old = read_baseline(path) if path.exists() else BaselineFile(())
    previous = old.known
    laws = {(r.check, r.setup, r.model): r for r in (*old.laws, *records)}
    tree = tree or _tree_of(run)
    listed, pairs = _match(run, previous, tree)
    entries = [
        entry
        for number, entry in enumerate(previous)
        if number not in pairs.values() and why_not_rechecked(listed[number], run, tree)
    ]
    for number, finding in enumerate(run.findings):
        new = BaselineEntry(finding.check, finding.rule, finding.subject)
        entry = replace(
            previous[pairs[number]] if number in pairs else new,
            subject=finding.subject,
            path=finding.path,
            severity=finding.own_severity or finding.severity,
            full_path=full_path(tree.root, finding.path) if tree and finding.path else None,
            code=tree.fingerprint(finding) if tree else None,
            digest=_digest(finding.path, finding.subject),
        )
        entries.append(entry)
    entries.sort(key=lambda e: (e.full_path or e.path or "", e.check, e.rule, e.subject))
    document = {"schema": SCHEMA, "known": [asdict(entry) for entry in entries]}
    if laws:
        document["laws"] = [asdict(laws[key]) for key in sorted(laws)]
    try:
        write_atomically(path, json.dumps(document, indent=2, ensure_ascii=False) + "\n")
    except OSError as error:
        raise UsageError(f"cannot write baseline {path}: {error.strerror}") from error
    return len(entries)


def apply_baseline(
    run: Run,
    entries: Sequence[BaselineEntry],
    tree: SourceTree | None = None,
    file: Path | None = None,
) -> Run:
    """Return the run with each listed finding downgraded to a warning with a "known" note.

    The other entries go into the run's gate, as fixed or as not rechecked, and each fixed one also
    becomes a note on its check. `tree` is what the run scanned, and `file` is the baseline's own.
    """
    tree = tree or _tree_of(run)
    listed, pairs = _match(run, entries, tree)
    findings = list(run.findings)
    for number, old in pairs.items():
        reason = entries[old].reason or LISTED
        findings[number] = excused(findings[number], listed[old], reason)
    fixed, not_rechecked = [], []
    for finding in (old for number, old in enumerate(listed) if number not in pairs.values()):
        if why := why_not_rechecked(finding, run, tree):
            not_rechecked.append(replace(finding, notes=(Note(NOT_RECHECKED, why),)))
        else:
            fixed.append(finding)
    checks = []
    for check in run.checks:
        notes = tuple(_stale_note(finding) for finding in fixed if finding.check == check.check)
        checks.append(replace(check, notes=check.notes + notes))
    gate = run.gate or Gate()
    gate = replace(
        gate,
        baseline=str(file) if file else gate.baseline,
        fixed=_joined(gate.fixed, fixed),
        not_rechecked=_joined(gate.not_rechecked, not_rechecked),
    )
    return with_findings(replace(run, checks=checks, gate=gate), findings)


def _tree_of(run: Run) -> SourceTree | None:
    root = Path(run.engine.root) if run.engine else None
    return SourceTree(root) if root and root.is_absolute() else None


def _match(
    run: Run, entries: Sequence[BaselineEntry], tree: SourceTree | None
) -> tuple[list[Finding], dict[int, int]]:
    """Return the entries as findings with the run's paths, and each listed finding's entry."""
    entries = [  # where a user has edited an entry, what they wrote decides
        e if e.digest == _digest(e.path, e.subject) else replace(e, full_path=None, code=None)
        for e in entries
    ]
    paths = [entry.path for entry in entries]
    if tree:
        seen = [finding.path for finding in run.findings if finding.path]
        paths = locate(tree.root, [(entry.path, entry.full_path) for entry in entries], seen)
    listed = [
        Finding(e.check, e.rule, e.severity or "error", e.subject, path, subject=e.subject)
        for e, path in zip(entries, paths, strict=True)
    ]
    pairs: dict[int, int] = {}
    # What `--since` has excused takes its entry first, or the entry could excuse a second copy.
    for known in (True, False):
        free = sorted(set(range(len(entries))) - set(pairs.values()))
        numbers = [n for n, finding in enumerate(run.findings) if free and finding.known is known]
        findings = [run.findings[number] for number in numbers]
        current = [Sighting(f, tree.fingerprint(f) if tree else None) for f in findings]
        found = pair([Sighting(listed[n], entries[n].code) for n in free], current, tree)
        pairs |= {numbers[new]: free[old] for new, old in found.items()}
    return listed, pairs


def _digest(path: str | None, subject: str) -> str:
    return f"{zlib.crc32(json.dumps([path, subject]).encode()):08x}"


def _joined(findings: Sequence[Finding], others: Sequence[Finding]) -> tuple[Finding, ...]:
    """Add to some findings the others that are not among them."""
    keys = {(f.check, f.rule, f.path, f.subject) for f in findings}
    return (*findings, *(f for f in others if (f.check, f.rule, f.path, f.subject) not in keys))


def is_known(finding: Finding) -> bool:
    """Whether the finding is excused. Results of earlier releases say so only in a note."""
    return finding.known or any(note.label == "known" for note in finding.notes)


def with_findings(run: Run, findings: list[Finding]) -> Run:
    """Return the run with a filtered or downgraded list of findings.

    A failed check that has no error left becomes a pass. A source check that gives a reason could
    not read every file, and becomes inconclusive.
    """
    failed = {finding.check for finding in findings if finding.severity == "error"}
    checks = [
        replace(check, verdict="inconclusive" if _is_partial(check) else "pass")
        if check.verdict == "fail" and check.check not in failed
        else check
        for check in run.checks
    ]
    return replace(run, checks=checks, findings=findings)


def _is_partial(check: CheckResult) -> bool:
    return check.check in SOURCE_CHECKS and bool(check.reason)


def without_stale_notes(run: Run) -> Run:
    """Return the run without what it says about the baseline entries that it did not find."""
    checks = [
        replace(check, notes=tuple(note for note in check.notes if note.label != STALE_LABEL))
        for check in run.checks
    ]
    gate = run.gate and replace(run.gate, fixed=(), not_rechecked=())
    return replace(run, checks=checks, gate=gate)


def _stale_note(entry: Finding) -> Note:
    return Note(STALE_LABEL, f"{entry.rule}: {entry.subject}", entry.path)
