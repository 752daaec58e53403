"""`mtpcheck compare`: greedy tokens and logprobs of two engines, on the same prompts."""

import time
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from random import Random
from typing import Any

from mtpcheck.backends._engines import Engine
from mtpcheck.backends._serving import Output
from mtpcheck.compare._divergence import compare_outputs
from mtpcheck.report._progress import Progress
from mtpcheck.results._model import CheckResult, EngineInfo, Note, Run
from mtpcheck.results._pictures import Round
from mtpcheck.results._records import from_json
from mtpcheck.runs._folder import RunFolder
from mtpcheck.runs._law_run import ask_reach
from mtpcheck.runs._run import describe
from mtpcheck.runs._worker import RefusedError, Worker, WorkerLostError
from mtpcheck.scenarios._decoding import DecodingScenario, Request, Settings
from mtpcheck.scenarios._params import Params

_PROMPTS, _TOKENS = 12, 32


@dataclass(frozen=True)
class _Answer(Output):
    rounds: tuple[Round, ...] = ()


def compare_engines(left: Engine, right: Engine, folder: RunFolder, progress: Progress) -> Run:
    """The engines run one after the other, so that both need not fit in memory at once."""
    started, now = time.monotonic(), datetime.now(UTC).isoformat(timespec="seconds")
    run = Run([CheckResult("compare", "not-run", "the run was stopped")], interrupted=True)
    folder.save(run)
    try:
        prompts: list[tuple[int, ...]] = []
        sides = [_generate(engine, prompts, folder, progress) for engine in (left, right)]
    except (RefusedError, WorkerLostError) as error:
        run = Run([CheckResult("compare", "not-run", str(error))])
    else:
        (info, mine, my_noise), (other, theirs, their_noise) = sides
        run = _judge(prompts, mine, theirs, max(my_noise, their_noise), other)
        run.engine = info
    finally:
        progress.clear()
    run.started = now
    run.checks[0] = replace(run.checks[0], seconds=round(time.monotonic() - started, 2))
    folder.save(run)
    return run


def _generate(
    engine: Engine, prompts: list[tuple[int, ...]], folder: RunFolder, progress: Progress
) -> tuple[EngineInfo, list[_Answer], float]:
    """Fills `prompts` if it is empty, from this engine's vocabulary."""
    if "decoding" not in engine.kind.laws:
        raise RefusedError(f"the {engine.kind.name} adapter does not generate tokens")
    progress.stage(f"generating with {engine.package}")
    with Worker(engine, folder.log, tick=progress.tick) as worker:
        choices: dict[str, Any] = ask_reach(worker, "decoding").choices
        random, tokens = Random(0), range(choices["vocab_size"])
        prompts += [
            tuple(random.choices(tokens, k=2 + 2 * n)) for n in range(_PROMPTS - len(prompts))
        ]
        settings = replace(Settings(2, prefix_cache=True, reorder=True), **choices["pinned"])
        requests = tuple(Request(prompt, _TOKENS, Params(logprobs=5)) for prompt in prompts)
        outputs = worker.ask(
            "serve", slow=True, scenario=asdict(DecodingScenario(settings, requests))
        )
        return describe(worker), [from_json(_Answer, one) for one in outputs], choices["tolerance"]


def _judge(
    prompts: list[tuple[int, ...]],
    left: list[_Answer],
    right: list[_Answer],
    noise: float,
    other: EngineInfo,
) -> Run:
    results = [
        compare_outputs(prompt, mine, theirs, noise, (mine.rounds, theirs.rounds))
        for prompt, mine, theirs in zip(prompts, left, right, strict=True)
    ]
    findings = {r.finding.rule: r.finding for r in reversed(results) if r.finding}
    positions, wanted = sum(result.positions for result in results), _PROMPTS * _TOKENS // 2
    notes = (
        Note("against", f"{other.name} at {other.imported}, on {other.device}"),
        Note("noise", f"logprobs within {noise:g} count as equal"),
        Note(
            "near ties", f"{sum(r.near_tie for r in results)} of {len(results)} prompts end at one"
        ),
    )
    check = CheckResult("compare", "fail" if findings else "pass", cases=positions, notes=notes)
    if not findings and positions < wanted:
        reason = f"near ties left {positions} positions to compare; a pass needs {wanted}"
        check = replace(check, verdict="inconclusive", reason=reason)
    return Run([check], list(findings.values()))
