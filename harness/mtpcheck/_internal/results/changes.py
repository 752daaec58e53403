"""Sorts a run's findings into new, known and fixed, against its gate and earlier runs.

A finding that is missing from a run is not necessarily fixed. Its check may have been skipped or
cut short, the search may have played other scenarios, or a newer bug may mask it. So a finding
stays open, and is listed as unchecked, until a run that could have found it does not.

A run's gate has played the known findings' own scenarios, so what it says of a finding is final.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from mtpcheck._internal.results.baseline import STALE_LABEL, is_known
from mtpcheck._internal.results.kernel_faults import can_mask, is_fatal
from mtpcheck._internal.results.model import (
    BLOCKED,
    LAWS,
    SCENARIO_FILE,
    SCENARIOS_PROFILE,
    SOURCE_CHECKS,
    CheckResult,
    Finding,
    Gate,
    Note,
    Run,
    Severity,
)
from mtpcheck._internal.results.source_pairing import HIDDEN, NOT_READ, NOT_RECHECKED

#: Orders the profiles by how long they search.
PROFILE_DEPTH = {"quick": 0, "ci": 1, "nightly": 2}
#: The label of a law's note that says that it played the scenarios that failed in earlier runs.
REPLAYED = "replayed"
#: These checks report one symptom of a scenario, so any of their findings can mask another.
_SINGLE_SYMPTOM_CHECKS = ("decoding", "sampling", "compare")


class FindingKey(NamedTuple):
    """Identifies a finding across runs, in which its line and its scenario may differ."""

    check: str
    rule: str
    path: str | None
    subject: str


def finding_key(finding: Finding) -> FindingKey:
    return FindingKey(finding.check, finding.rule, finding.path, finding.subject or finding.message)


def own_severity(finding: Finding) -> Severity | None:
    """The severity that a finding would have if nothing excused it, or None if that is not stored.

    Earlier releases stored every known finding as a warning, and nothing more.
    """
    if not is_known(finding) or finding.severity == "error":
        return finding.severity
    return finding.own_severity


@dataclass
class Changes:
    """How one run differs from its gate and from the runs before it.

    `new` and `known` hold the run's own findings. `fixed` and `unchecked` hold earlier ones.
    """

    new: list[Finding] = field(default_factory=list)
    known: list[Finding] = field(default_factory=list)
    fixed: list[Finding] = field(default_factory=list)
    #: Findings that are missing from this run, which did not look for them in full.
    unchecked: list[Finding] = field(default_factory=list)
    #: For each of those, the reason.
    doubts: dict[FindingKey, str] = field(default_factory=dict)
    #: For each finding that was open before this run, the start time of the first run that had it.
    first_seen: dict[FindingKey, str | None] = field(default_factory=dict)

    def add_unchecked(self, finding: Finding, reason: str) -> None:
        self.unchecked.append(finding)
        self.doubts[finding_key(finding)] = reason


@dataclass(frozen=True)
class _OpenFinding:
    """A finding that no run has shown to be fixed yet."""

    finding: Finding
    first_seen: str | None
    #: The last run that reported it.
    run: Run


def changes_since(run: Run, earlier: Sequence[Run]) -> Changes:
    """Compare a run with the earlier ones, which are given oldest first."""
    return changes_by_run([*earlier, run])[-1]


def changes_by_run(runs: Sequence[Run]) -> list[Changes]:
    """Compare each run with those before it. Both lists are oldest first."""
    open_findings: dict[FindingKey, _OpenFinding] = {}
    return [_apply_run(open_findings, run) for run in runs]


def _apply_run(open_findings: dict[FindingKey, _OpenFinding], run: Run) -> Changes:
    """Update `open_findings` with the next run, and return what the run changed."""
    gate = run.gate or Gate()
    changes = Changes(
        fixed=list(gate.fixed),
        first_seen={key: old.first_seen for key, old in open_findings.items()},
    )
    for finding in gate.not_rechecked:
        reasons = (note.text for note in finding.notes if note.label == NOT_RECHECKED)
        changes.add_unchecked(finding, next(reasons, "no reason was given"))
    for finding in run.findings:
        # What is worse than at the revision is new, even if an earlier push had it too.
        old = None if gate.since else open_findings.get(finding_key(finding))
        if is_known(finding) or (old is not None and not _became_error(old.finding, finding)):
            changes.known.append(finding)
        else:
            changes.new.append(finding)

    # Of two findings with one key, the error is kept.
    by_severity = sorted(run.findings, key=lambda finding: own_severity(finding) == "error")
    found = {finding_key(finding): finding for finding in by_severity}
    for finding in gate.fixed:
        open_findings.pop(finding_key(finding), None)
    settled = found.keys() | changes.doubts.keys()
    for key, old in list(open_findings.items()):
        if key in settled:
            continue
        if doubt := _why_not_rechecked(old, run):
            changes.add_unchecked(old.finding, doubt)
        else:
            changes.fixed.append(open_findings.pop(key).finding)
    _add_stale_baseline_entries(changes, run)

    for key, finding in found.items():
        open_findings[key] = _OpenFinding(finding, changes.first_seen.get(key, run.started), run)
    return changes


def _became_error(old: Finding, new: Finding) -> bool:
    return own_severity(old) == "warning" and new.severity == "error"


def _why_not_rechecked(old: _OpenFinding, run: Run) -> str | None:
    """Say why a run that lacks the finding may have missed it, if it may."""
    name = old.finding.check
    check = next((check for check in run.checks if check.check == name), None)
    if check is None:
        return f"{name} was not part of this run"
    obstacle = _new_obstacle(run, old.run, name)
    if obstacle and check.verdict == "fail" and check.reason:
        return obstacle  # It is the likely cause of what the check did not cover.
    # A failed check that gives a reason was cut short, or did not reach all that it must.
    if check.verdict not in ("pass", "fail") or check.reason:
        state = "did not run" if check.verdict == "not-run" else "did not cover everything"
        return f"{name} {state}: {check.reason}" if check.reason else f"{name} {state}"
    if any(note.label == NOT_READ and note.path == old.finding.path for note in check.notes):
        return "its file could not be read"
    if Note(HIDDEN, old.finding.rule, old.finding.path) in check.notes:
        return "doubtful warnings of its rule are hidden in its file"
    if name in SOURCE_CHECKS:
        return None
    # A check that lists no models ran the default one alone.
    judged = {m.name for m in check.models if m.verdict in ("pass", "fail")} | {"default"}
    if old.finding.models and judged.isdisjoint(old.finding.models):
        return f"its model {old.finding.models[0]} got no verdict in this run"
    if SCENARIOS_PROFILE in (run.profile, old.run.profile) and run.profile != old.run.profile:
        return "one of the two runs played only the user's scenario files"
    if _depth(run) < _depth(old.run):
        return f"it was found with the profile {old.run.profile}, which searches longer"
    if obstacle:
        return obstacle
    was_replayed = any(note.label == REPLAYED for note in check.notes)
    if not was_replayed and (file := _file_not_played(old, check)):
        return f"the scenario file {file} was not part of this run"
    if name in LAWS and run.seed != old.run.seed and not was_replayed:
        return "it was found with another seed, and its scenario was not played again"
    return None


def _file_not_played(old: _OpenFinding, check: CheckResult) -> str | None:
    """Name a scenario file without which the check may have missed the finding."""
    played = _files_in(check.notes)
    if showing := _files_in(old.finding.notes):
        return None if set(showing) & set(played) else showing[0]
    if old.run.profile != SCENARIOS_PROFILE:
        return None
    # It was met while a file's scenario was shrunk, and any of that run's files may have led to it.
    notes = (note for then in old.run.checks if then.check == check.check for note in then.notes)
    return next((file for file in _files_in(notes) if file not in played), None)


def _files_in(notes: Iterable[Note]) -> list[str]:
    return [note.path for note in notes if note.label == SCENARIO_FILE and note.path]


def _depth(run: Run) -> int:
    return PROFILE_DEPTH.get(run.profile or "", 0)


def _new_obstacle(run: Run, earlier: Run, check: str) -> str | None:
    """Name what may hide a bug from a check in this run, and did not in the earlier one."""
    old_keys = set(map(finding_key, _maskers(earlier, check)))
    new = [finding for finding in _maskers(run, check) if finding_key(finding) not in old_keys]
    if new:
        masker = max(new, key=is_fatal)
        place = f"at {masker.path}" if masker.path else f"on {masker.subject}"
        place += f":{masker.line}" if masker.path and masker.line else ""
        if is_fatal(masker):
            return f"{check}/{masker.rule} {place} now ends scenarios early, which may hide it"
        return f"{check}/{masker.rule} {place} now fails, which may hide it"
    blocked = [text for text in _blocked(run, check) if text not in _blocked(earlier, check)]
    return f"a known bug now blocks {blocked[0]}" if blocked else None


def _maskers(run: Run, check: str) -> list[Finding]:
    can_hide = can_mask if check in _SINGLE_SYMPTOM_CHECKS else is_fatal
    return [finding for finding in run.findings if finding.check == check and can_hide(finding)]


def _blocked(run: Run, check: str) -> list[str]:
    notes = (note for result in run.checks if result.check == check for note in result.notes)
    return [note.text for note in notes if note.label == BLOCKED]


def _add_stale_baseline_entries(changes: Changes, run: Run) -> None:
    """Add the baseline's entries that no longer occur, and of which nothing else is known.

    The run has only a note with the entry's rule, subject and path, so the subject is the message.
    """
    listed = {(f.check, f.rule, f.subject) for f in (*changes.fixed, *changes.unchecked)}
    advice = (Note("baseline", "it no longer occurs; --update-baseline takes it out"),)
    for check in run.checks:
        for note in check.notes:
            rule, _, subject = note.text.partition(": ")
            if note.label != STALE_LABEL or (check.check, rule, subject) in listed:
                continue
            entry = Finding(
                check.check, rule, "warning", subject, note.path, subject=subject, known=True
            )
            if check.check in SOURCE_CHECKS:
                changes.fixed.append(replace(entry, notes=advice))
            else:
                doubt = "it no longer occurs, but its own scenario was not played again"
                changes.add_unchecked(entry, doubt)
