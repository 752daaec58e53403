"""Runs a law so that a later run can be compared with it."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from mtpcheck._internal.install.worker_pool import can_fork
from mtpcheck._internal.results.law_record import LawRecord, Outcome, digest
from mtpcheck._internal.results.model import CheckResult
from mtpcheck._internal.scenarios.protocols import Scenario
from mtpcheck._internal.search.gate.known_bugs import KnownBug, recorded_bugs
from mtpcheck._internal.search.law_run import LawRun, stopping_after_losses
from mtpcheck._internal.search.plans.registry import LawPlan
from mtpcheck._internal.search.search import Search
from mtpcheck._internal.search.verdict import unmet_requirements
from mtpcheck._internal.search.witnesses import LOSSES, is_symptom, masking_features

_MAX_ROUNDS_OF_UNMASKING = 5
#: A known hang must not leave a law without a verdict, but each costs its whole time-out.
_MAX_COSTLY_LOSSES = 30


class RecordedLaw(NamedTuple):
    check: CheckResult
    record: LawRecord
    #: Whether the search ended early, as when the engine refuses a scenario.
    was_stopped: bool


def record_law(law: LawRun, empty: LawRecord, named: Sequence[KnownBug] = ()) -> RecordedLaw:
    """Record every failure, and play all that a gate will play if nothing has changed.

    Bugs among `named` keep their names. The record is `empty`, filled in.
    """
    costly = ("hang",) if can_fork(law.pool.engine) else LOSSES  # A fork is replaced at once.
    judge = stopping_after_losses(law.play, _MAX_COSTLY_LOSSES, costly)
    search = Search(judge, law.on_change, law.prefetch, names_every_bug=True)
    kept: list[Scenario] = []
    was_stopped = True

    def explore(plan: LawPlan) -> None:
        nonlocal was_stopped
        old = [bug for bug in named if bug.scenario and is_symptom(bug.finding, bug.scenario)]
        search.recall([bug.named() for bug in old if bug.fits(law.capabilities)])
        first, bugs_before = law.play_plan(search, plan), None
        for _ in range(_MAX_ROUNDS_OF_UNMASKING):
            search.shrink_witnesses()
            bugs = masking_features(search.witnesses)
            if bugs == bugs_before:
                break
            kept[:], _tries = law.look_behind(search, plan, first, bugs)
            bugs_before = bugs
        was_stopped = False

    check = law.run(search, explore).check
    # The steps of shrinking are left out, unless the search was stopped before it kept any.
    played = [*(kept or search.judgements), *(witness.scenario for witness in search.witnesses)]
    judgements = {name_of(scenario): law.judgements[scenario] for scenario in played}
    record = replace(
        empty,
        bugs=recorded_bugs(search.witnesses, search.named_bugs),
        outcomes={name: str(Outcome.of(judgements[name])) for name in sorted(judgements)},
        unmet=tuple(unmet_requirements(judgements.values(), law.coverage)),
    )
    return RecordedLaw(check, record, was_stopped)


def name_of(scenario: Any) -> str:
    """Return the name under which a record holds a scenario's outcome."""
    return digest(asdict(scenario))


def recorded_outcomes(record: LawRecord) -> Callable[[Scenario], Outcome | None]:
    """Return a function that looks a scenario's outcome up in a record."""

    def outcome(scenario: Scenario) -> Outcome | None:
        text = record.outcomes.get(name_of(scenario))
        return None if text is None else Outcome.parse(text)

    return outcome
