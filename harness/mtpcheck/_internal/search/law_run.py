"""One law on one engine: from scenarios to a verdict."""

import math
import re
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from hypothesis.database import ExampleDatabase

from mtpcheck._internal.install.worker_process import RefusedError, Worker, WorkerLostError
from mtpcheck._internal.results.model import CheckResult, Finding, Note
from mtpcheck._internal.results.records import from_json
from mtpcheck._internal.search.example_database import Memory
from mtpcheck._internal.search.laws import LAWS, STRENGTH, Scenario
from mtpcheck._internal.search.plans.decoding import second_tries
from mtpcheck._internal.search.plans.sources import SOURCES
from mtpcheck._internal.search.search import LOSSES, Search, StopSearch
from mtpcheck._internal.search.verdict import verdict_of
from mtpcheck._internal.worker.laws.base import Judgement, Reach

_MOST_LOSSES = 3  # each costs a restart of the engine, and a hang its whole time-out as well
_FRAME = re.compile(r'File "(.+)", line (\d+) in (\S+)')  # as faulthandler writes it


def ask_reach(worker: Worker, law: str) -> Reach:
    try:
        return from_json(Reach, worker.ask("reach", slow=True, law=law))
    except WorkerLostError as error:
        raise RefusedError(f"while the law was set up, {error}") from error


def ask_judgement(worker: Worker, law: str, scenario: Scenario) -> Judgement:
    """A worker that is lost in a scenario is a finding. The next call starts a new one."""
    # Set-up has its own time limit, and its failure is no finding.
    if worker.has_died():
        worker.stop()
    ask_reach(worker, law)
    data: Any = scenario
    try:
        return from_json(Judgement, worker.ask("judge", law=law, scenario=asdict(data)))
    except WorkerLostError as error:
        return Judgement([finding_of_loss(law, error, worker)], cut_short=True)


def run_law(
    worker: Worker,
    law: str,
    profile: str,
    seed: int,
    on_change: Callable[[Search], None],
    database: ExampleDatabase | None = None,
    draw_until: float = math.inf,
) -> tuple[CheckResult, Search]:
    """`on_change` hears of each new scenario, and may end the search with StopSearch.

    The scenarios that `database` has seen fail run first.
    """
    started, losses = time.monotonic(), 0

    def judge(scenario: Scenario) -> Judgement:
        nonlocal losses
        if losses == _MOST_LOSSES:
            raise StopSearch(f"stopped before shrinking, as {losses} workers were lost")
        try:
            judgement = ask_judgement(worker, law, scenario)
        except RefusedError as error:
            raise StopSearch(str(error)) from error
        losses += any(finding.rule in LOSSES for finding in judgement.findings)
        return judgement

    search, reach, stopped = Search(judge, on_change), Reach(), None
    try:
        reach = ask_reach(worker, law)
        source = SOURCES[law]
        memory = Memory(database, law, [worker.engine.kind.name, reach.choices])
        planned = source.planned(reach.choices, STRENGTH[profile], seed)
        examples = math.ceil(LAWS[law].examples[profile] * reach.choices.get("effort", 1))
        try:
            memory.recall(search)
            search.explore(planned, source.drawn(reach.choices), examples, seed, draw_until)
            if "features" in reach.choices and not search.witnesses:
                had = [judgement.mix for judgement in search.judgements.values()]
                search.play(second_tries(reach.choices, STRENGTH[profile], seed, had))
            search.shrink()
        finally:
            memory.update(search)
    except (RefusedError, StopSearch) as error:
        stopped = str(error)
    result = verdict_of(law, search, reach, STRENGTH[profile], stopped)
    if search.out_of_time:
        note = Note("time budget", f"it ended the search after {len(search.judgements)} cases")
        result = replace(result, notes=(*result.notes, note))
    return replace(result, seconds=round(time.monotonic() - started, 2)), search


def finding_of_loss(law: str, error: WorkerLostError, worker: Worker) -> Finding:
    path = line = None
    where = ""
    for filename, number, function in _FRAME.findall(error.output):  # innermost first
        if Path(filename).is_relative_to(worker.engine.package):
            path = Path(filename).relative_to(worker.engine.root).as_posix()
            line, where = int(number), f"{function}()"
            break
    return Finding(
        law,
        "hang" if error.hung else "worker-died",
        "error",
        f"In this scenario, {error}{where and ', in '}{where}.",
        path,
        line,
        subject=where or "worker",
        notes=(Note("not shrunk", "each try would cost a restart of the engine"),),
        traceback=error.output or None,
    )
