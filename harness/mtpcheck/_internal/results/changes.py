"""Sorts a run's findings into new, known and fixed, against earlier runs of the same engine.

A finding that is missing from a run is not necessarily fixed. Its check may have been skipped or
cut short, the search may have been shorter, or a newer bug may mask it. So a finding stays open,
and is listed as unchecked, until a run that could have found it does not.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mtpcheck._internal.results.baseline import is_known
from mtpcheck._internal.results.model import CRASHES, SOURCE_CHECKS, Finding, Run

#: Orders the profiles by how long they search.
PROFILE_DEPTH = {"quick": 0, "ci": 1, "nightly": 2}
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


@dataclass
class Changes:
    """How one run differs from the runs before it.

    `new` and `known` hold the run's own findings. `fixed` and `unchecked` hold earlier runs'.
    """

    new: list[Finding] = field(default_factory=list)
    known: list[Finding] = field(default_factory=list)
    fixed: list[Finding] = field(default_factory=list)
    #: Findings that are missing from this run, which did not look for them in full.
    unchecked: list[Finding] = field(default_factory=list)
    #: For each finding that was open before this run, the start time of the first run that had it.
    first_seen: dict[FindingKey, str | None] = field(default_factory=dict)


@dataclass(frozen=True)
class _OpenFinding:
    """A finding that no run has shown to be fixed yet."""

    finding: Finding
    first_seen: str | None
    #: The profile depth of the last run that reported the finding.
    depth: int
    #: That run's findings of a kind that can mask others. They evidently do not mask this one.
    maskers: frozenset[FindingKey]


def changes_since(run: Run, earlier: Sequence[Run]) -> Changes:
    """Compare a run with the earlier ones, which are given oldest first."""
    return changes_by_run([*earlier, run])[-1]


def changes_by_run(runs: Sequence[Run]) -> list[Changes]:
    """Compare each run with those before it. Both lists are oldest first."""
    open_findings: dict[FindingKey, _OpenFinding] = {}
    return [_apply_run(open_findings, run) for run in runs]


def _apply_run(open_findings: dict[FindingKey, _OpenFinding], run: Run) -> Changes:
    """Update `open_findings` with the next run, and return what the run changed."""
    changes = Changes(first_seen={key: old.first_seen for key, old in open_findings.items()})
    for finding in run.findings:
        old = open_findings.get(finding_key(finding))
        if is_known(finding) or (old is not None and not _became_error(old.finding, finding)):
            changes.known.append(finding)
        else:
            changes.new.append(finding)

    found = {finding_key(finding): finding for finding in run.findings}
    # A failed check that gives a reason was cut short, or did not reach all that it must.
    completed = {c.check for c in run.checks if c.verdict in ("pass", "fail") and not c.reason}
    unread_paths = {n.path for check in run.checks for n in check.notes if n.label == "not read"}
    depth = PROFILE_DEPTH.get(run.profile or "", 0)
    maskers = frozenset(key for key, finding in found.items() if _can_mask_others(finding))
    for key, old in list(open_findings.items()):
        if key in found:
            continue
        if (
            old.finding.check in completed
            and old.finding.path not in unread_paths
            and not _may_have_been_missed(old, depth, maskers)
        ):
            changes.fixed.append(open_findings.pop(key).finding)
        else:
            changes.unchecked.append(old.finding)

    for key, finding in found.items():
        first_seen = changes.first_seen.get(key, run.started)
        open_findings[key] = _OpenFinding(finding, first_seen, depth, maskers)
    return changes


def _became_error(old: Finding, new: Finding) -> bool:
    """Whether a warning has become an error, other than by leaving the baseline."""
    return old.severity == "warning" and new.severity == "error" and not is_known(old)


def _can_mask_others(finding: Finding) -> bool:
    return finding.rule in CRASHES or finding.check in _SINGLE_SYMPTOM_CHECKS


def _may_have_been_missed(old: _OpenFinding, depth: int, maskers: frozenset[FindingKey]) -> bool:
    """Whether a law could have missed the bug, in a shorter search or behind a newer bug."""
    check = old.finding.check
    has_new_masker = any(key.check == check for key in maskers - old.maskers)
    return check not in SOURCE_CHECKS and (depth < old.depth or has_new_masker)
