"""Runs one law on one engine, from the engine's capabilities to a verdict."""

import math
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

from hypothesis.database import ExampleDatabase

from mtpcheck._internal.install.worker_pool import WorkerPool, can_fork
from mtpcheck._internal.install.worker_process import RefusedError
from mtpcheck._internal.results.judgement import Coverage, Judgement
from mtpcheck._internal.results.law_record import LawRecord, Outcome, digest
from mtpcheck._internal.results.model import CheckResult, Note
from mtpcheck._internal.scenarios.capabilities import Capabilities
from mtpcheck._internal.scenarios.decoding import DecodingScenario
from mtpcheck._internal.scenarios.protocols import FeatureScenario, Scenario
from mtpcheck._internal.search.example_database import ExampleStore
from mtpcheck._internal.search.gate.known_bugs import KnownBug, recorded_bugs
from mtpcheck._internal.search.gate.law_gate import Earlier, LawGate
from mtpcheck._internal.search.gate.recheck import Recheck, recheck
from mtpcheck._internal.search.gate.worse import identifiers_under
from mtpcheck._internal.search.judge import PRIORITIES, Judge
from mtpcheck._internal.search.patch.changes import Patch
from mtpcheck._internal.search.patch.steer import steer
from mtpcheck._internal.search.plans.mixes import Combination
from mtpcheck._internal.search.plans.registry import LawPlan, plan_law
from mtpcheck._internal.search.profiles import DRAWN_EXAMPLES, STRENGTH
from mtpcheck._internal.search.search import Search, StopSearch
from mtpcheck._internal.search.unmask import MAX_UNMASKING_SCENARIOS, without_known_bugs
from mtpcheck._internal.search.verdict import Blocked, unmet_requirements, verdict_of
from mtpcheck._internal.search.witnesses import LOSSES, features_of

_MAX_LOST_WORKERS = 3  # Each costs a new worker, and a hang costs its whole time-out too.
_MAX_SECOND_TRIES = 8
_MAX_ROUNDS_OF_UNMASKING = 5


class LawResult(NamedTuple):
    check: CheckResult
    search: Search


def run_law(
    pool: WorkerPool, law: str, profile: str, seed: int, on_change: Callable[[Search], None]
) -> LawResult:
    """Search for all of a law's failures, and decide its verdict."""
    return LawRun(pool, law, profile, seed, on_change).find_all()


def name_of(scenario: Any) -> str:
    """Return the name under which a record holds a scenario's outcome."""
    return digest(asdict(scenario))


def recorded_outcomes(record: LawRecord) -> Callable[[Scenario], Outcome | None]:
    """Return a function that looks a scenario's outcome up in a record."""

    def outcome(scenario: Scenario) -> Outcome | None:
        text = record.outcomes.get(name_of(scenario))
        return None if text is None else Outcome.parse(text)

    return outcome


@dataclass
class LawRun:
    """The searches of one law on one engine. A scenario is played once, however many need it."""

    pool: WorkerPool
    law: str
    profile: str
    seed: int
    #: It is called after each new scenario, and may end the search with StopSearch.
    on_change: Callable[[Search], None]
    #: The scenarios that it has seen fail are played first.
    database: ExampleDatabase | None = None
    #: No scenario is drawn after this time, by `time.monotonic`.
    draw_until: float = math.inf
    _judgements: dict[Scenario, Judgement] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._started, self._judge = time.monotonic(), Judge(self.pool, self.law)
        self._lost_workers, self._counts_deaths = 0, True
        self._coverage = Coverage()

    def find_all(self) -> LawResult:
        """Report every failure."""
        search = Search(self._play, self.on_change, self._prefetch)

        def explore(plan: LawPlan, capabilities: Capabilities) -> None:
            self._play_plan(search, plan)
            if not search.witnesses:
                tries = plan.second_tries([j.mix for j in search.judgements.values()])
                search.play(list(tries.values())[:_MAX_SECOND_TRIES])
            search.shrink()

        return self._run(search, explore, Blocked())

    def record(
        self, empty: LawRecord, named: Sequence[KnownBug] = ()
    ) -> tuple[LawResult, LawRecord]:
        """Report every failure, and play all that `find_new` will play if nothing has changed.

        Bugs among `named` keep their names. The record is `empty`, filled in.
        """
        search = Search(self._play, self.on_change, self._prefetch, names_every_bug=True)
        self._counts_deaths = not can_fork(self.pool.engine)
        kept: list[Scenario] = []

        def explore(plan: LawPlan, capabilities: Capabilities) -> None:
            old = [bug for bug in named if isinstance(bug.scenario, FeatureScenario)]
            search.recall([bug.named() for bug in old if self._fits(bug.scenario, capabilities)])
            first, bugs = self._play_plan(search, plan), None
            for _ in range(_MAX_ROUNDS_OF_UNMASKING):
                search.shrink_witnesses()
                if bugs == (bugs := _features_of_bugs([w.scenario for w in search.witnesses])):
                    break
                kept[:] = self._look_behind(search, plan, first, bugs)[0]

        result = self._run(search, explore, Blocked())
        # If the search was stopped, its scenarios are all that there is.
        played = [*(kept or search.judgements), *(witness.scenario for witness in search.witnesses)]
        outcomes = {name_of(s): str(Outcome.of(self._judgements[s])) for s in played}
        bugs = recorded_bugs(search.witnesses, search.named_bugs)
        unmet = tuple(unmet_requirements([self._judgements[s] for s in played], self._coverage))
        outcomes = dict(sorted(outcomes.items()))
        return result, replace(empty, bugs=bugs, outcomes=outcomes, unmet=unmet)

    def find_new(self, earlier: Earlier, patch: Patch | None) -> tuple[LawResult, Recheck]:
        """Report only the failures that are new, and say what became of the known bugs.

        The search is steered towards the lines of `patch`.
        """
        identifiers = identifiers_under(self.pool.engine.root, self.pool.reached)
        gate, blocked = LawGate(earlier, self._play, identifiers, defers_lookalikes=True), Blocked()
        search = Search(gate.judge, self.on_change, self._prefetch)
        self._counts_deaths = not can_fork(self.pool.engine)

        def explore(plan: LawPlan, capabilities: Capabilities) -> None:
            known = [bug.scenario for bug in earlier.bugs if bug.scenario]
            self._prefetch([s for s in known if self._fits(s, capabilities)], True)
            replayed = gate.replay_known_bugs(lambda s: self._can_play(s, capabilities))
            first = self._play_plan(search, plan)
            search.play(replayed)
            bugs = {bug.features for bug in gate.bugs}
            _, tries = self._look_behind(search, plan, first, bugs)
            if patch:
                lines, reached = self._judge.lines, self.pool.reached
                steer(
                    patch,
                    self.law,
                    capabilities,
                    lines,
                    reached,
                    search.play,
                    self.seed,
                    self.profile,
                )
            cut_short = {s for s in gate.excused if self._judgements[s].cut_short}
            blocked.combinations = {c for c, scenario in tries.items() if scenario in cut_short}
            if gate.excused:
                unmet = unmet_requirements(search.judgements.values(), self._coverage)
                blocked.requirements = unmet if earlier.unmet is None else earlier.unmet
            search.shrink()

        def explore_and_confirm(plan: LawPlan, capabilities: Capabilities) -> None:
            try:
                explore(plan, capabilities)
            finally:  # Even a search that is stopped must not lose them.
                if not any(witness.finding.severity == "error" for witness in search.witnesses):
                    gate.defers_lookalikes = False
                    search.judge_again(gate.deferred)
            search.shrink_witnesses()

        result = self._run(search, explore_and_confirm, blocked)
        rechecked = recheck(gate, search.judgements)
        check = replace(result.check, notes=(*rechecked.blocked, *result.check.notes))
        return LawResult(check, search), rechecked

    def _run(
        self, search: Search, explore: Callable[[LawPlan, Capabilities], None], blocked: Blocked
    ) -> LawResult:
        pool, law = self.pool, self.law
        features, stopped = None, None
        try:
            setup = pool.scheduler.run(lambda: pool.describe(law), PRIORITIES[law].needed)
            plan = plan_law(law, setup.capabilities, STRENGTH[self.profile], self.seed)
            self._coverage, features = setup.coverage, plan.features
            self._judge.in_order = plan.in_order
            store = ExampleStore(self.database, law, pool.engine.spec.name, setup.capabilities)
            try:
                store.recall(search)
                explore(plan, setup.capabilities)
            finally:
                self._judge.prefetch([], certain=True)
                store.update(search)
        except (RefusedError, StopSearch) as error:
            stopped = str(error)
        result = verdict_of(law, search, self._coverage, features, stopped, blocked)
        if search.out_of_time:
            note = Note("time budget", f"it ended the search after {len(search.judgements)} cases")
            result = replace(result, notes=(*result.notes, note))
        seconds = round(time.monotonic() - self._started, 2)
        return LawResult(replace(result, seconds=seconds), search)

    def _play_plan(self, search: Search, plan: LawPlan) -> list[Scenario]:
        """Play the planned and the drawn scenarios, and return them."""
        examples = math.ceil(DRAWN_EXAMPLES[self.law][self.profile] * plan.effort)
        search.play(plan.planned)
        drawn = search.play_drawn(plan.strategy, examples, self.seed, self.draw_until)
        return list(dict.fromkeys([*plan.planned, *drawn]))

    def _look_behind(
        self, search: Search, plan: LawPlan, first: list[Scenario], bugs: Collection[frozenset[str]]
    ) -> tuple[list[Scenario], dict[Combination, Scenario]]:
        """Play failing scenarios without the features of these bugs, and then each missing mix.

        Return all scenarios so far, and the one that tried each missing combination of features.
        """
        failing = [
            s for s in first if isinstance(s, FeatureScenario) and self._judgements[s].findings
        ]
        unmasking = [s for s in dict.fromkeys(without_known_bugs(bugs, failing)) if s not in first]
        played = [*first, *unmasking[:MAX_UNMASKING_SCENARIOS]]
        search.play(played)
        tries = plan.second_tries([self._judgements[scenario].mix for scenario in played])
        search.play(tries.values())
        return [*played, *tries.values()], tries

    def _play(self, scenario: Scenario) -> Judgement:
        if scenario not in self._judgements:
            if self._lost_workers == _MAX_LOST_WORKERS:
                raise StopSearch(
                    f"stopped before shrinking, as {_MAX_LOST_WORKERS} workers were lost"
                )
            try:
                judgement = self._judgements[scenario] = self._judge.judge(scenario)
            except RefusedError as error:
                raise StopSearch(str(error)) from error
            # A fork that dies is replaced at once, so a known death need not end a gate's search.
            costly = LOSSES if self._counts_deaths else ("hang",)
            if any(finding.rule in costly for finding in judgement.findings):
                self._lost_workers += 1
        return self._judgements[scenario]

    def _prefetch(self, scenarios: Sequence[Scenario], certain: bool) -> None:
        self._judge.prefetch([s for s in scenarios if s not in self._judgements], certain)

    def _can_play(self, scenario: Scenario, capabilities: Capabilities) -> bool:
        """Say whether the engine still takes a recorded scenario. It may have lost a feature."""
        try:
            return self._fits(scenario, capabilities) and bool(self._play(scenario))
        except StopSearch:
            return False

    @staticmethod
    def _fits(scenario: Scenario | None, capabilities: Capabilities) -> bool:
        """Shrinking may reset a pinned setting, so only features that are gone count."""
        if not isinstance(scenario, DecodingScenario):
            return True
        return scenario.features() <= capabilities.decoding.fit(scenario).features()


def _features_of_bugs(witnesses: Sequence[Scenario]) -> set[frozenset[str]]:
    return {features_of(s) for s in witnesses if isinstance(s, FeatureScenario)}
