"""Which findings are new, known and fixed, against earlier runs of the same engine."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from mtpcheck._internal.results.baseline import is_known
from mtpcheck._internal.results.model import CRASHES, SOURCE_CHECKS, Finding, Run

Identity = tuple[str, str, str | None, str]

DEPTH = {"quick": 0, "ci": 1, "nightly": 2}
_REPORT_ONE_SYMPTOM = ("decoding", "sampling", "compare")


def identity(finding: Finding) -> Identity:
    """What stays the same from run to run, while lines move and scenarios differ."""
    return finding.check, finding.rule, finding.path, finding.subject or finding.message


@dataclass
class Changes:
    """`new` and `known` hold the run's own findings; the other lists hold earlier ones."""

    new: list[Finding] = field(default_factory=list)
    known: list[Finding] = field(default_factory=list)
    fixed: list[Finding] = field(default_factory=list)
    #: Not found now, by a run that did not look for them in full.
    unchecked: list[Finding] = field(default_factory=list)
    #: For each finding that was there before, when the run that first had it started.
    since: dict[Identity, str | None] = field(default_factory=dict)


@dataclass(frozen=True)
class _Open:
    finding: Finding
    since: str | None
    depth: int  # of the run that last found it
    blockers: frozenset[Identity]  # findings that did not hide it from that run


def changes(run: Run, earlier: Sequence[Run]) -> Changes:
    """`earlier` is oldest first. A finding stays open until a run looks for it in vain."""
    return timeline([*earlier, run])[-1]


def timeline(runs: Sequence[Run]) -> list[Changes]:
    """The changes that each run brought, oldest first."""
    still_open: dict[Identity, _Open] = {}
    return [_advance(still_open, run) for run in runs]


def _advance(still_open: dict[Identity, _Open], run: Run) -> Changes:
    result = Changes(since={key: old.since for key, old in still_open.items()})
    for finding in run.findings:
        old = still_open.get(identity(finding))
        seen = is_known(finding) or (old is not None and not _got_worse(old.finding, finding))
        (result.known if seen else result.new).append(finding)
    found = {identity(finding): finding for finding in run.findings}
    # A check that failed and gives a reason was cut short, or did not reach all that it must.
    whole = {c.check for c in run.checks if c.verdict in ("pass", "fail") and not c.reason}
    unread = {n.path for check in run.checks for n in check.notes if n.label == "not read"}
    depth = DEPTH.get(run.profile or "", 0)
    blockers = frozenset(key for key, finding in found.items() if _may_hide_others(finding))
    for key, old in list(still_open.items()):
        if key in found:
            continue
        if (
            old.finding.check in whole
            and old.finding.path not in unread
            and (not _may_be_hidden(old, depth, blockers))
        ):
            result.fixed.append(still_open.pop(key).finding)
        else:
            result.unchecked.append(old.finding)
    for key, finding in found.items():
        still_open[key] = _Open(finding, result.since.get(key, run.started), depth, blockers)
    return result


def _got_worse(old: Finding, new: Finding) -> bool:
    return (old.severity, new.severity) == ("warning", "error") and not is_known(old)


def _may_hide_others(finding: Finding) -> bool:
    return finding.rule in CRASHES or finding.check in _REPORT_ONE_SYMPTOM


def _may_be_hidden(old: _Open, depth: int, blockers: frozenset[Identity]) -> bool:
    """A law may miss a bug in a shorter search, or behind another that has come since."""
    check = old.finding.check
    is_behind = any(key[0] == check for key in blockers - old.blockers)
    return check not in SOURCE_CHECKS and (depth < old.depth or is_behind)
