"""Runs one law on one engine, from the engine's capabilities to a verdict."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

from hypothesis.database import ExampleDatabase

from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.install.worker_process import RefusedError
from mtpcheck._internal.results.judgement import Coverage, Judgement
from mtpcheck._internal.results.model import CheckResult, Note
from mtpcheck._internal.scenarios.protocols import Scenario
from mtpcheck._internal.search.example_database import ExampleStore
from mtpcheck._internal.search.judge import PRIORITIES, Judge
from mtpcheck._internal.search.plans.registry import plan_law
from mtpcheck._internal.search.profiles import DRAWN_EXAMPLES, STRENGTH
from mtpcheck._internal.search.search import Search, StopSearch
from mtpcheck._internal.search.verdict import verdict_of
from mtpcheck._internal.search.witnesses import LOSSES

_MAX_LOST_WORKERS = 3  # Each costs a new worker, and a hang costs its whole time-out too.


def run_law(
    pool: WorkerPool,
    law: str,
    profile: str,
    seed: int,
    on_change: Callable[[Search], None],
    database: ExampleDatabase | None = None,
    draw_until: float = math.inf,
) -> tuple[CheckResult, Search]:
    """Search for the law's failures, and decide its verdict.

    `on_change` is called after each new scenario, and may end the search with StopSearch. The
    scenarios that `database` has seen fail are played first.
    """
    started, lost_workers, judge = time.monotonic(), 0, Judge(pool, law)

    def judge_or_stop(scenario: Scenario) -> Judgement:
        nonlocal lost_workers
        if lost_workers == _MAX_LOST_WORKERS:
            raise StopSearch(f"stopped before shrinking, as {lost_workers} workers were lost")
        try:
            judgement = judge.judge(scenario)
        except RefusedError as error:
            raise StopSearch(str(error)) from error
        if any(finding.rule in LOSSES for finding in judgement.findings):
            lost_workers += 1
        return judgement

    search = Search(judge_or_stop, on_change, judge.prefetch)
    coverage, features, stopped = Coverage(), None, None
    try:
        setup = pool.scheduler.run(lambda: pool.describe(law), PRIORITIES[law].needed)
        plan = plan_law(law, setup.capabilities, STRENGTH[profile], seed)
        coverage, features = setup.coverage, plan.features
        judge.in_order = plan.in_order
        store = ExampleStore(database, law, pool.engine.spec.name, setup.capabilities)
        examples = math.ceil(DRAWN_EXAMPLES[law][profile] * plan.effort)
        try:
            store.recall(search)
            search.play(plan.planned)
            search.play_drawn(plan.strategy, examples, seed, draw_until)
            if not search.witnesses:
                search.play(plan.second_tries([j.mix for j in search.judgements.values()]))
            search.shrink()
        finally:
            judge.prefetch([], certain=True)
            store.update(search)
    except (RefusedError, StopSearch) as error:
        stopped = str(error)
    result = verdict_of(law, search, coverage, features, stopped)
    if search.out_of_time:
        note = Note("time budget", f"it ended the search after {len(search.judgements)} cases")
        result = replace(result, notes=(*result.notes, note))
    return replace(result, seconds=round(time.monotonic() - started, 2)), search
