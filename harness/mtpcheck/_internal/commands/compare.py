"""Who is compared with whom: in `mtpcheck compare`, in a run, and in a replay."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from mtpcheck._internal.commands.engine_info import describe
from mtpcheck._internal.commands.run_folder import RunFolder
from mtpcheck._internal.compare.comparison import Comparison, Workload
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.engines import Engine, find_engine
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.report.progress import Progress
from mtpcheck._internal.results.model import Finding, Run
from mtpcheck._internal.results.replay import EngineChoice, Replay, dump_replay
from mtpcheck._internal.worker.engines.reference.spec import DRAFTING_ARGUMENTS, REFERENCE
from mtpcheck._internal.worker.engines.server.address import check_keys


@dataclass(frozen=True)
class CompareScenario:
    """What a replay file of `compare` holds. The file's own engine goes first."""

    workload: Workload
    against: EngineChoice
    names: tuple[str, ...]

    def __post_init__(self) -> None:
        if len(self.names) != 2:
            raise ValueError("a comparison has two names")


def compares_with_reference(engine: Engine) -> bool:
    """Whether the reference engine can be given this engine's weights."""
    own = engine.is_reference or engine.spec.needs_checkpoint
    return "decoding" in engine.spec.laws and (own or engine.choice.model is not None)


def reference_for(engine: Engine) -> Engine:
    """The reference on the same weights. For the reference itself, with speculation off."""
    if not compares_with_reference(engine):
        raise UsageError(f"to compare {engine.spec.name} with the reference, give its --model")
    choice = EngineChoice(model=engine.checkpoint)
    if not engine.is_reference:
        return find_engine(choice)
    args = {name: value for name, value in engine.choice.args.items() if name in DRAFTING_ARGUMENTS}
    reference = find_engine(replace(choice, args=args))
    if reference.package != engine.package:
        return reference
    return find_engine(replace(choice, args={"num_speculative_tokens": 0}))


def on_one_model(left: Engine, right: Engine) -> tuple[Engine, Engine]:
    """With no --model, an engine that has a model of its own gets the other one's."""
    if left.choice.model or left.spec.name == right.spec.name:
        return left, right
    if left.url or right.url or left.spec.plugin or right.spec.plugin:
        raise UsageError("give --model, so that both engines have the same weights")
    model = left.checkpoint or right.checkpoint

    def given(engine: Engine) -> Engine:
        return (
            engine
            if engine.checkpoint
            else replace(engine, choice=replace(engine.choice, model=model))
        )

    return given(left), given(right)


def compare_engines(
    left: Engine,
    right: Engine,
    workload: Workload,
    folder: RunFolder,
    progress: Progress,
    timeout: float,
) -> Run:
    names = ("left", "right")
    if left.url and right.url:
        check_keys(left.choice, right.choice)
    # The engine in question goes first. That is the right one, unless it is the reference.
    by_kind = right.is_reference and not left.is_reference
    if not by_kind and right.choice.engine != REFERENCE.name:
        left, right, names = right, left, ("right", "left")
    pools: list[WorkerPool] = []
    comparison = Comparison(workload, _opener(folder.log, timeout, progress, pools), progress.stage)
    run = Run([comparison.result], seed=workload.seed, interrupted=True)
    run.started = datetime.now(UTC).isoformat(timespec="seconds")
    folder.save(run)
    try:
        comparison.run(left, right, names)
        run.interrupted = False
    except KeyboardInterrupt:
        progress.say("Stopped. What was found so far is kept.")
    finally:
        progress.clear()
        run.checks = [comparison.result]
        if pools:  # two comparisons of one engine are the same only with the same other side
            info = describe(pools[0])
            settings = (f"{name}={value}" for name, value in sorted(right.choice.args.items()))
            against = " ".join([f"against={right.choice.engine}", *settings])
            run.engine = replace(info, args=(*info.args, against))
        run.findings = with_replays(comparison, left, right, names, folder)
        folder.save(run)
    return run


def with_replays(
    comparison: Comparison, first: Engine, second: Engine, names: tuple[str, str], folder: RunFolder
) -> list[Finding]:
    """A difference may need its neighbours in the batch, so a replay has all the prompts."""
    findings = []
    for number, finding in enumerate(comparison.findings, 1):
        name, work = f"replays/compare-{number}.json", comparison.workload
        if finding.rule not in ("biased", "lossy", "crash"):
            work = replace(work, samples=0)
        scenario = asdict(CompareScenario(work, _portable(second, first), names))
        stored = Replay(replace(finding, picture=None), scenario, _portable(first, second))
        folder.write(name, dump_replay(stored))
        findings.append(replace(finding, replay=name))
    return findings


def _portable(engine: Engine, other: Engine) -> EngineChoice:
    """Without the tiny checkpoint's place in this machine's cache."""
    borrowed = other.choice.model is None and engine.choice.model == other.checkpoint
    return replace(engine.choice, model=None) if borrowed else engine.choice


def replay_comparison(
    engine: Engine, scenario: CompareScenario, log: Path, timeout: float, progress: Progress
) -> Comparison:
    comparison = Comparison(scenario.workload, _opener(log, timeout, progress, []), progress.stage)
    sides = on_one_model(engine, find_engine(scenario.against))
    comparison.run(*sides, (scenario.names[0], scenario.names[1]))
    return comparison


def _opener(
    log: Path, timeout: float, progress: Progress, opened: list[WorkerPool]
) -> Callable[[Engine], WorkerPool]:
    def open_pool(engine: Engine) -> WorkerPool:
        opened.append(WorkerPool(engine, log, timeout, progress.tick))
        return opened[-1]

    return open_pool
