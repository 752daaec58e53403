"""`mtpcheck replay`: does one stored scenario still show its finding?"""

import json
import tempfile
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from mtpcheck._internal.commands.compare import CompareScenario, replay_comparison
from mtpcheck._internal.commands.engine_info import describe
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.engines import Engine
from mtpcheck._internal.install.names import on_other_engine
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.install.worker_process import RefusedError
from mtpcheck._internal.report.progress import Progress
from mtpcheck._internal.results.judgement import Judgement
from mtpcheck._internal.results.model import CheckResult, Finding, Run
from mtpcheck._internal.results.records import from_json
from mtpcheck._internal.results.replay import Replay
from mtpcheck._internal.scenarios.protocols import SCENARIO_TYPES, Scenario
from mtpcheck._internal.search.judge import Judge
from mtpcheck._internal.search.witnesses import key_of
from mtpcheck._internal.worker.engines.server.address import is_url


@dataclass(frozen=True)
class Replayed:
    run: Run  # has the stored finding if it came again, and no other
    others: list[Finding]


def scenario_of(replay: Replay) -> Any:
    law = replay.finding.check
    if law not in (*SCENARIO_TYPES, "compare"):
        raise UsageError(f"the replay file is for {law!r}, which is no law of this mtpcheck")
    try:
        json.dumps(replay.scenario, allow_nan=False)  # an engine is not to blame for a NaN
        kind = SCENARIO_TYPES.get(law, CompareScenario)
        return from_json(kind, replay.scenario, "scenario")
    except ValueError as error:
        raise UsageError(f"the replay file's scenario is not valid: {error}") from None


def with_other_side(replay: Replay, against: str | None) -> Replay:
    """A comparison's second engine. A server gets a key, so the user must name it, not a file."""
    scenario = scenario_of(replay)
    if not isinstance(scenario, CompareScenario):
        if against:
            raise UsageError("--against is for a finding of compare")
        return replay
    if is_url(scenario.against.engine) and not against:
        raise UsageError("the file compares with a server; give its URL as --against")
    other = on_other_engine(scenario.against, against, None)
    return replace(replay, scenario={**replay.scenario, "against": asdict(other)})


def replay_on(engine: Engine, replay: Replay, timeout: float, progress: Progress) -> Replayed:
    scenario = scenario_of(replay)
    play = _compared if isinstance(scenario, CompareScenario) else _judged
    replayed = play(engine, replay.finding, scenario, timeout, progress)
    (result,), unknown = replayed.run.checks, _unknown_keys(replay.scenario, asdict(scenario))
    if result.verdict == "pass" and unknown:
        reason = f"it did not come again, but this mtpcheck does not know {', '.join(unknown)}"
        replayed.run.checks = [replace(result, verdict="inconclusive", reason=reason)]
    return replayed


def _unknown_keys(stored: Any, read: Any, where: str = "scenario") -> list[str]:
    """What a later release, or a slip of the hand, has switched on in a stored scenario."""
    if isinstance(stored, dict) and isinstance(read, dict):
        inner = [(f"{where}.{key}", value, read.get(key)) for key, value in stored.items()]
    elif isinstance(stored, list | tuple) and isinstance(read, list | tuple):
        inner = [(f"{where}[{n}]", old, read[n]) for n, old in enumerate(stored)]
    else:
        return [where] if stored and read is None else []
    return [key for place, old, new in inner for key in _unknown_keys(old, new, place)]


def _judged(
    engine: Engine, stored: Finding, scenario: Any, timeout: float, progress: Progress
) -> Replayed:
    law = stored.check
    with (
        tempfile.TemporaryDirectory() as scratch,
        WorkerPool(
            engine, Path(scratch, "worker.log"), timeout, progress.tick, preload=[law]
        ) as pool,
    ):
        try:
            progress.stage(f"importing {engine.spec.package} under {engine.python}")
            if law not in engine.spec.laws:
                raise RefusedError(f"the {engine.spec.name} adapter does not run {law}")
            pool.start()
            progress.say(f"imported {pool.imported}")
            judgement = Judge(pool, law).judge(scenario)
        except RefusedError as error:
            return Replayed(Run([CheckResult(law, "not-run", str(error))]), [])
        finally:
            progress.clear()
    replayed = outcome(stored, scenario, judgement)
    replayed.run.engine = describe(pool)
    return replayed


def _compared(
    engine: Engine, stored: Finding, scenario: CompareScenario, timeout: float, progress: Progress
) -> Replayed:
    with tempfile.TemporaryDirectory() as scratch:
        try:
            done = replay_comparison(engine, scenario, Path(scratch, "log"), timeout, progress)
        finally:
            progress.clear()
    sure = [f for f in done.findings if all(note.label != "unsure" for note in f.notes)]
    again = [replace(f, severity="error") for f in sure if key_of(f) == key_of(stored)]
    others = [f for f in done.findings if key_of(f) != key_of(stored) or not again]
    result = replace(done.result, verdict="fail") if again else done.result
    if result.verdict == "fail" and not again:
        result = replace(result, verdict="inconclusive", reason="another failure may hide this one")
    return Replayed(Run([result], again[:1]), others)


def outcome(stored: Finding, scenario: Scenario, judgement: Judgement) -> Replayed:
    """Another bug in the same scenario does not fail a replay, unless it may hide this one."""
    steps = tuple(scenario.steps())
    again = [replace(f, steps=steps) for f in judgement.findings if key_of(f) == key_of(stored)]
    others = [f for f in judgement.findings if key_of(f) != key_of(stored)]
    result = CheckResult(stored.check, "fail" if again else "pass", cases=1)
    if not again and judgement.cut_short:
        reason = "another failure ended the scenario early, and may hide this one"
        result = replace(result, verdict="inconclusive", reason=reason)
    if judgement.outdated and not any(f.severity == "error" for f in again):
        result = replace(result, verdict="inconclusive", reason=judgement.doubts[0])
        again, others = [], again + others
    # The question is whether it came again, so a warning fails a replay as an error does.
    return Replayed(Run([result], [replace(f, severity="error") for f in again[:1]]), others)
