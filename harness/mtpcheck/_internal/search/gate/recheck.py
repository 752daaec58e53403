"""Says what became of each known bug after a search, and what those that remain have blocked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from mtpcheck._internal.results.baseline import LISTED
from mtpcheck._internal.results.judgement import Judgement
from mtpcheck._internal.results.kernel_faults import can_mask, is_fatal, is_kernel_fault
from mtpcheck._internal.results.law_record import Failure
from mtpcheck._internal.results.model import BLOCKED, Finding, Note
from mtpcheck._internal.results.source_pairing import NOT_RECHECKED, as_known
from mtpcheck._internal.scenarios.protocols import Scenario
from mtpcheck._internal.search.gate.known_bugs import KnownBug
from mtpcheck._internal.search.gate.law_gate import LawGate
from mtpcheck._internal.search.witnesses import (
    Witness,
    is_symptom,
    named_by_features,
    with_features,
)


@dataclass
class Recheck:
    """Every known bug of a law is in one of the first three lists."""

    still_there: list[Witness] = field(default_factory=list)
    fixed: list[Finding] = field(default_factory=list)
    not_rechecked: list[Finding] = field(default_factory=list)
    #: Those of `not_rechecked` that have no scenario, and that no scenario showed.
    unseen: list[Finding] = field(default_factory=list)
    #: What the known bugs kept the law from judging.
    blocked: list[Note] = field(default_factory=list)


def recheck(gate: LawGate, judgements: Mapping[Scenario, Judgement]) -> Recheck:
    """`judgements` are those of the search, which have only the new findings."""
    result = Recheck()
    excused = [Witness(f, scenario) for scenario, fs in gate.excused.items() for f in fs]
    excused.sort(key=lambda witness: witness.scenario.size())
    unclaimed = [w for w in excused if not any(_shows(bug, w) for bug in gate.reproduced)]
    for bug in gate.bugs:
        witness = gate.reproduced.get(bug)
        if witness is None and (witness := next((w for w in unclaimed if _shows(bug, w)), None)):
            unclaimed = [other for other in unclaimed if not _shows(bug, other)]
        if witness:
            result.still_there.append(_as_known_bug(bug, witness))
            result.blocked += _blocked_by(bug, excused, judgements)
        elif why := _why_not_rechecked(bug, gate, judgements):
            notes = (*bug.finding.notes, Note(NOT_RECHECKED, why))
            result.not_rechecked.append(replace(bug.finding, notes=notes))
            if bug.scenario is None:
                result.unseen.append(bug.finding)
        else:
            result.fixed.append(bug.finding)
    # The revision has these failures too, though its own search gave them no name.
    for witness in {Failure.of(w.finding)[:2]: w for w in reversed(unclaimed)}.values():
        if is_symptom(witness.finding, witness.scenario):
            witness = named_by_features(witness.finding, witness.scenario)
        reason = gate.earlier.reason_for_all or LISTED
        result.still_there.append(replace(witness, finding=as_known(witness.finding, reason)))
    return result


def _shows(bug: KnownBug, witness: Witness) -> bool:
    return bug.explains(witness.finding, witness.scenario)


def _as_known_bug(bug: KnownBug, witness: Witness) -> Witness:
    finding = witness.finding
    if is_symptom(finding, witness.scenario):
        finding = with_features(finding, bug.features)
    return replace(witness, finding=as_known(finding, bug.reason))


def _why_not_rechecked(
    bug: KnownBug, gate: LawGate, judgements: Mapping[Scenario, Judgement]
) -> str | None:
    if bug.scenario is None:
        return "it no longer occurs, but its entry has no scenario that could show it fixed"
    judgement = judgements.get(bug.scenario)
    if judgement is None:
        return "its scenario was not played"
    if judgement.findings or bug.scenario in gate.deferred:
        return "its scenario now fails in another way, which may hide it"
    return "another known bug ends its scenario early" if judgement.cut_short else None


def _blocked_by(
    bug: KnownBug, excused: Sequence[Witness], judgements: Mapping[Scenario, Judgement]
) -> list[Note]:
    """Name the scenarios that a bug kept from being judged in full."""
    failing = {w.scenario for w in excused if _shows(bug, w) and w.scenario in judgements}
    cut = sum(judgements[scenario].cut_short for scenario in failing)
    if not (cut and can_mask(bug.finding)):
        return []
    finding = bug.finding
    what = ", ".join(sorted(bug.features)) or "later steps"
    name = bug.failure.name if finding.rule == "crash" and not is_kernel_fault(finding) else ""
    effect = "ends" if is_fatal(finding) else "hides part of"
    text = f"{what}: a known {name or finding.rule} {effect} {cut} of {len(judgements)} scenarios"
    # Without features, only the subject tells this bug from another of the same rule.
    return [Note(BLOCKED, text if bug.features else f"{text} ({finding.subject})")]
