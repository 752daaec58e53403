"""One law on one engine: from scenarios to a verdict."""

import re
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from mtpcheck.laws._base import Judgement, Reach
from mtpcheck.laws._registry import LAWS, Scenario
from mtpcheck.laws._search import Search, StopSearch
from mtpcheck.results._model import CheckResult, Finding, Note, Verdict
from mtpcheck.results._records import from_json
from mtpcheck.runs._worker import RefusedError, Worker, WorkerLostError
from mtpcheck.scenarios._strategies import STRATEGIES

_MOST_LOSSES = 3  # each costs a restart of the engine, and a hang its whole time-out as well
_LOSSES = ("worker-died", "hang")
_FRAME = re.compile(r'File "(.+)", line (\d+) in (\S+)')  # as faulthandler writes it


def ask_reach(worker: Worker, law: str) -> Reach:
    try:
        return from_json(Reach, worker.ask("reach", slow=True, law=law))
    except WorkerLostError as error:
        raise RefusedError(f"while the law was set up, {error}") from error


def ask_judgement(worker: Worker, law: str, scenario: Scenario) -> Judgement:
    """A worker that is lost in a scenario is a finding. The next call starts a new one."""
    ask_reach(worker, law)  # set-up has its own time limit, and its failure is no finding
    data: Any = scenario
    try:
        return from_json(Judgement, worker.ask("judge", law=law, scenario=asdict(data)))
    except WorkerLostError as error:
        return Judgement([_loss(law, error, worker)], cut_short=True)


def run_law(
    worker: Worker, law: str, profile: str, seed: int, on_change: Callable[[Search], None]
) -> tuple[CheckResult, Search]:
    started, losses = time.monotonic(), 0

    def judge(scenario: Scenario) -> Judgement:
        nonlocal losses
        if losses == _MOST_LOSSES:
            raise StopSearch(f"stopped after {losses} workers were lost")
        try:
            judgement = ask_judgement(worker, law, scenario)
        except RefusedError as error:
            raise StopSearch(str(error)) from error
        losses += any(finding.rule in _LOSSES for finding in judgement.findings)
        return judgement

    search, reach, stopped = Search(judge, on_change), Reach(), None
    try:
        reach = ask_reach(worker, law)
        strategy = STRATEGIES[law](reach.choices)
        search.run(strategy, LAWS[law].examples[profile], seed, lambda f: f.rule in _LOSSES)
    except (RefusedError, StopSearch) as error:
        stopped = str(error)
    result = _verdict(law, search, reach, stopped)
    return replace(result, seconds=round(time.monotonic() - started, 2)), search


def _verdict(law: str, search: Search, reach: Reach, stopped: str | None) -> CheckResult:
    notes = list(reach.notes)
    if unseen := [name for name in reach.expected if name not in search.judged]:
        notes.append(Note("not reached", ", ".join(unseen)))
    verdict: Verdict = "pass"
    reason = stopped
    if any(witness.finding.severity == "error" for witness in search.witnesses.values()):
        verdict = "fail"
    elif stopped:
        verdict = "not-run"
    elif search.cases < LAWS[law].least:
        verdict, reason = "inconclusive", f"{search.cases} cases; a pass needs {LAWS[law].least}"
    elif missing := [name for name in reach.required if name not in search.judged]:
        verdict, reason = "inconclusive", f"no scenario reached: {', '.join(missing)}"
    return CheckResult(law, verdict, reason, search.cases, notes=tuple(notes))


def _loss(law: str, error: WorkerLostError, worker: Worker) -> Finding:
    path = line = None
    where = ""
    for filename, number, function in _FRAME.findall(error.output):  # innermost first
        if Path(filename).resolve().is_relative_to(worker.engine.package):
            path = Path(filename).resolve().relative_to(worker.engine.root).as_posix()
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
