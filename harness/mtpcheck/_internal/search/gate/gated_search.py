"""Runs a law so that only its new failures count."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mtpcheck._internal.results.judgement import Judgement
from mtpcheck._internal.results.kernel_faults import can_mask
from mtpcheck._internal.results.model import Finding
from mtpcheck._internal.scenarios.protocols import Scenario
from mtpcheck._internal.search.gate.known_bugs import KnownBug
from mtpcheck._internal.search.gate.law_gate import Earlier, LawGate
from mtpcheck._internal.search.gate.recheck import Recheck, recheck
from mtpcheck._internal.search.gate.worse import words_in_file, words_of
from mtpcheck._internal.search.law_run import LawResult, LawRun, stopping_after_losses
from mtpcheck._internal.search.patch.changes import Patch
from mtpcheck._internal.search.patch.steer import steer
from mtpcheck._internal.search.plans.registry import LawPlan
from mtpcheck._internal.search.search import Search, StopSearch
from mtpcheck._internal.search.verdict import Blocked, unmet_requirements


class GatedSearch:
    """One law's search behind its gate. It is steered towards the lines of `patch`."""

    def __init__(self, law: LawRun, earlier: Earlier, patch: Patch | None) -> None:
        self._law, self._patch = law, patch
        self._gate = LawGate(earlier, law.play, self._identifiers, defers_lookalikes=True)
        self._search = Search(stopping_after_losses(self._judge), law.on_change, law.prefetch)
        self._blocked = Blocked()
        self._replayed: list[Scenario] = []
        self._steered: set[Scenario] = set()

    def run(self) -> tuple[LawResult, Recheck]:
        """Return the new failures, and what became of the known bugs."""
        check, search = self._law.run(
            self._search, self._explore, self._replay_known_bugs, self._blocked
        )
        rechecked = recheck(self._gate, search.judgements)
        return LawResult(
            replace(check, notes=(*rechecked.blocked, *check.notes)), search
        ), rechecked

    def _replay_known_bugs(self) -> None:
        law = self._law
        fitting = (bug for bug in self._gate.bugs if bug.fits(law.capabilities))
        law.prefetch([bug.scenario for bug in fitting if bug.scenario], True)
        self._replayed = self._gate.replay_known_bugs(self._can_play)

    def _explore(self, plan: LawPlan) -> None:
        gate, search = self._gate, self._search
        try:
            self._play_all(plan)
            search.shrink()
        finally:  # Even a search that is stopped must not lose the failures that were deferred.
            if not any(witness.finding.severity == "error" for witness in search.witnesses):
                gate.defers_lookalikes = False
                search.judge_again(gate.deferred)
        search.shrink_witnesses()

    def _play_all(self, plan: LawPlan) -> None:
        law, gate, search = self._law, self._gate, self._search
        first = law.play_plan(search, plan)
        search.play(self._replayed)
        masks = {bug.features for bug in gate.bugs if can_mask(bug.finding)}
        _, tries = law.look_behind(search, plan, first, masks)
        if self._patch:
            steer(
                self._patch,
                law.law,
                law.capabilities,
                law.judge.lines,
                law.pool.reached,
                self._play_steered,
                law.seed,
                "quick" if law.extra else law.profile,
            )
        # A scenario that the engine did not finish has no mix.
        ended = {scenario for scenario in gate.excused if not law.judgements[scenario].mix}
        self._blocked.combinations = {wanted for wanted in tries if tries[wanted] in ended}
        if gate.excused:
            if (unmet := gate.unmet_before) is None:
                unmet = unmet_requirements(search.judgements.values(), law.coverage)
            self._blocked.requirements = unmet

    def _play_steered(self, scenarios: Sequence[Scenario]) -> None:
        self._steered.update(scenarios)
        self._search.play(scenarios)

    def _judge(self, scenario: Scenario) -> Judgement:
        """Steered scenarios vary a few others, so they would skew the shares that were judged."""
        judgement = self._gate.judge(scenario)
        return replace(judgement, counts={}) if scenario in self._steered else judgement

    def _can_play(self, bug: KnownBug) -> bool:
        """Say whether the engine still takes a bug's scenario. It may have lost a feature."""
        if bug.scenario is None or not bug.fits(self._law.capabilities):
            return False
        try:
            self._law.play(bug.scenario)
        except StopSearch:
            return False
        return True

    def _identifiers(self, finding: Finding) -> frozenset[str]:
        """Return the names that exist today beside the one in a finding's subject.

        These are the fields that the law has found, or else the words of the finding's file.
        """
        law = self._law
        fields = words_of(" ".join(law.coverage.expected))
        if words_of(finding.subject.partition(" in ")[0]) <= fields:  # As in "seeds in swap".
            return fields
        files = (
            [law.pool.engine.root / finding.path] if finding.path else law.pool.speculative_lines
        )
        return frozenset().union(*(words_in_file(Path(file)) for file in files))
