"""Runs one law on one engine, from the engine's capabilities to a verdict."""

import math
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from hypothesis.database import ExampleDatabase

from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.install.worker_process import RefusedError
from mtpcheck._internal.results.judgement import Coverage, Judgement
from mtpcheck._internal.results.kernel_faults import can_mask
from mtpcheck._internal.results.model import TIME_BUDGET, CheckResult, Note
from mtpcheck._internal.scenarios.capabilities import Capabilities
from mtpcheck._internal.scenarios.extra_models import ExtraModel
from mtpcheck._internal.scenarios.protocols import FeatureScenario, Scenario
from mtpcheck._internal.search.example_database import ExampleStore
from mtpcheck._internal.search.judge import PRIORITIES, Judge
from mtpcheck._internal.search.patch.changes import Patch
from mtpcheck._internal.search.plans.extra_model import plan_extra_model
from mtpcheck._internal.search.plans.mixes import Combination
from mtpcheck._internal.search.plans.registry import LawPlan, plan_law
from mtpcheck._internal.search.profiles import DRAWN_EXAMPLES, DRAWN_FOR_AN_EXTRA_MODEL, STRENGTH
from mtpcheck._internal.search.search import Search, StopSearch
from mtpcheck._internal.search.unmask import MAX_UNMASKING_SCENARIOS, without_known_bugs
from mtpcheck._internal.search.verdict import Blocked, verdict_of
from mtpcheck._internal.search.witnesses import LOSSES, Witness

_MAX_LOST_WORKERS = 3  # Each costs a new worker, and a hang costs its whole time-out too.
_MAX_SECOND_TRIES = 8


class LawResult(NamedTuple):
    check: CheckResult
    search: Search


def run_law(
    pool: WorkerPool, law: str, profile: str, seed: int, on_change: Callable[[Search], None]
) -> LawResult:
    """Search for all of a law's failures, and decide its verdict."""
    return LawRun(pool, law, profile, seed, on_change).find_all()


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
    #: The whole judgement of each scenario that was played.
    judgements: dict[Scenario, Judgement] = field(default_factory=dict)
    #: If the pool runs an extra model, that model. It gets a shorter plan.
    extra: ExtraModel | None = None
    #: For an extra model, the bugs of the models before it, and the changed lines to steer it to.
    bugs_elsewhere: Sequence[Witness] = ()
    own_changes: Patch | None = None

    def __post_init__(self) -> None:
        self._started, self.judge = time.monotonic(), Judge(self.pool, self.law)
        #: These two are filled in when the law is set up.
        self.capabilities, self.coverage = Capabilities(), Coverage()

    @property
    def has_failures(self) -> bool:
        return any(judgement.findings for judgement in self.judgements.values())

    def lines_reached(self) -> dict[str, set[int]]:
        """Return the probed lines that have run, by file. Other laws, run meanwhile, add none."""
        return merge_lines((*self.pool.start_up_lines(self.law), *self.judge.lines.values()))

    def set_up(self) -> LawPlan:
        """Ask for the engine's capabilities, and plan for them. Raises RefusedError."""
        pool, law = self.pool, self.law
        setup = pool.scheduler.run(lambda: pool.describe(law), PRIORITIES[law].needed)
        if self.extra:
            plan = plan_extra_model(setup.capabilities, self.extra.effort, self.seed)
        else:
            plan = plan_law(law, setup.capabilities, STRENGTH[self.profile], self.seed)
        self.capabilities, self.coverage = setup.capabilities, setup.coverage
        self.judge.in_order = plan.in_order
        return plan

    def find_all(self) -> LawResult:
        """Report every failure."""
        search = Search(stopping_after_losses(self.play), self.on_change, self.prefetch)

        def explore(plan: LawPlan) -> None:
            self.play_plan(search, plan)
            if not search.witnesses:
                tries = plan.second_tries([j.mix for j in search.judgements.values()])
                search.play(list(tries.values())[:_MAX_SECOND_TRIES])
            search.shrink()

        return self.run(search, explore)

    def run(
        self,
        search: Search,
        explore: Callable[[LawPlan], None],
        prepare: Callable[[], None] = lambda: None,
        blocked: Blocked | None = None,
    ) -> LawResult:
        """Set the law up, call `prepare`, play the stored scenarios, and call `explore`."""
        law, owner = self.law, self.pool.engine.spec.name
        features, stopped = None, None
        if self.extra:
            owner, search.bugs_elsewhere = f"{owner} {self.extra.name}", self.bugs_elsewhere
        try:
            plan = self.set_up()
            features = plan.features
            store = ExampleStore(self.database, law, owner, self.capabilities)
            try:
                prepare()
                store.recall(search)
                explore(plan)
            finally:
                self.judge.prefetch([], certain=True)
                store.update(search)
        except (RefusedError, StopSearch) as error:
            stopped = str(error)
        min_cases = 1 if self.extra else None
        result = verdict_of(law, search, self.coverage, features, stopped, blocked, min_cases)
        if search.out_of_time:
            note = Note(TIME_BUDGET, f"it ended the search after {len(search.judgements)} cases")
            result = replace(result, notes=(*result.notes, note))
        seconds = round(time.monotonic() - self._started, 2)
        return LawResult(replace(result, seconds=seconds), search)

    def play_plan(self, search: Search, plan: LawPlan) -> list[Scenario]:
        """Play the planned and the drawn scenarios, and return them."""
        by_profile = DRAWN_FOR_AN_EXTRA_MODEL if self.extra else DRAWN_EXAMPLES[self.law]
        examples = math.ceil(by_profile[self.profile] * plan.effort)
        search.play(plan.planned)
        drawn = search.play_drawn(plan.strategy, examples, self.seed, self.draw_until)
        return list(dict.fromkeys([*plan.planned, *drawn]))

    def look_behind(
        self, search: Search, plan: LawPlan, first: list[Scenario], bugs: Collection[frozenset[str]]
    ) -> tuple[list[Scenario], dict[Combination, Scenario]]:
        """Play failing scenarios without the features of these bugs, and then each missing mix.

        Return all scenarios so far, and the one that tried each missing combination of features.
        """
        failing = [
            s
            for s in first
            if isinstance(s, FeatureScenario) and any(map(can_mask, self.judgements[s].findings))
        ]
        unmasking = [s for s in dict.fromkeys(without_known_bugs(bugs, failing)) if s not in first]
        played = [*first, *unmasking[:MAX_UNMASKING_SCENARIOS]]
        search.play(played)
        tries = plan.second_tries([self.judgements[scenario].mix for scenario in played])
        search.play(tries.values())
        return [*played, *tries.values()], tries

    def play(self, scenario: Scenario) -> Judgement:
        """Return a scenario's whole judgement. Raises StopSearch if the engine refuses it."""
        if scenario not in self.judgements:
            try:
                self.judgements[scenario] = self.judge.judge(scenario)
            except RefusedError as error:
                raise StopSearch(str(error)) from error
        return self.judgements[scenario]

    def prefetch(self, scenarios: Sequence[Scenario], certain: bool) -> None:
        self.judge.prefetch([s for s in scenarios if s not in self.judgements], certain)


def merge_lines(parts: Iterable[Mapping[str, Iterable[int]]]) -> dict[str, set[int]]:
    """Return, by file, the lines that any of the parts has."""
    merged: dict[str, set[int]] = {}
    for part in parts:
        for filename, lines in part.items():
            merged.setdefault(filename, set()).update(lines)
    return merged


def stopping_after_losses(
    judge: Callable[[Scenario], Judgement],
    limit: int = _MAX_LOST_WORKERS,
    rules: Collection[str] = LOSSES,
) -> Callable[[Scenario], Judgement]:
    """Make a judge end the search once `limit` of its judgements have had one of these rules."""
    lost_workers = 0

    def judge_or_stop(scenario: Scenario) -> Judgement:
        nonlocal lost_workers
        if lost_workers == limit:
            raise StopSearch(f"stopped before shrinking, as {lost_workers} workers were lost")
        judgement = judge(scenario)
        if any(finding.rule in rules for finding in judgement.findings):
            lost_workers += 1
        return judgement

    return judge_or_stop
