"""Chooses the two engines of a comparison, runs it, and writes its replay files.

`mtpcheck compare` starts at `run_compare`. `mtpcheck run` compares an engine with the one that
`reference_for` returns, and `mtpcheck replay` calls `replay_comparison`.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from mtpcheck._internal.commands.engine_info import describe_engine, naming_model
from mtpcheck._internal.commands.run_folder import RunFolder
from mtpcheck._internal.compare.comparison import REQUEST_COUNTS, Comparison, Workload
from mtpcheck._internal.compare.prompts import read_prompts
from mtpcheck._internal.compare.sampled import is_about_samples
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.checkpoints import REFERENCE_FAMILIES, TINY
from mtpcheck._internal.install.engines import Engine, find_engine
from mtpcheck._internal.install.names import need_of_python
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.report.progress import Progress
from mtpcheck._internal.report.terminal import render_terminal
from mtpcheck._internal.results.kernel_faults import is_fatal
from mtpcheck._internal.results.model import Finding, Run
from mtpcheck._internal.results.replay import EngineChoice, Origin, Replay, dump_replay
from mtpcheck._internal.worker.engines.reference.spec import DRAFTING_ARGUMENTS, REFERENCE
from mtpcheck._internal.worker.engines.server.address import check_key_sharing


@dataclass(frozen=True, kw_only=True)
class CompareRequest:
    """The arguments of `mtpcheck compare`. Pairs have the left engine's value first."""

    engines: Sequence[str]
    engine_args: tuple[dict[str, Any], dict[str, Any]]
    pythons: Sequence[str]
    model: str | None
    device: str | None
    prompts_file: Path | None
    prompt_key: str | None
    num_prompts: int | None
    max_tokens: int
    profile: str
    seed: int
    timeout: float
    out: Path | None


@dataclass(frozen=True)
class CompareScenario:
    """The scenario in a replay file of `compare`. The engine that the file names runs first."""

    workload: Workload
    #: The engine that runs second.
    against: EngineChoice
    #: What findings call the first and the second engine.
    names: tuple[str, ...]

    def __post_init__(self) -> None:
        if len(self.names) != 2:
            raise ValueError("a comparison has two names")


def run_compare(request: CompareRequest, progress: Progress) -> tuple[str, int]:
    """Run `mtpcheck compare`, and return the text to print and the exit status."""
    pythons = assign_pythons(request.engines, request.pythons)
    left, right = (
        find_engine(EngineChoice(name, python, request.model, request.device, args))
        for name, python, args in zip(request.engines, pythons, request.engine_args, strict=True)
    )
    left, right = _on_same_model(left, right)
    workload = _workload(request, left.checkpoint)
    with RunFolder(request.out) as folder:
        run = _compare_engines(left, right, workload, folder, progress, request.timeout)
    return f"{render_terminal(run, folder.path)}\nReport: {folder.page}", run.exit_status()


def assign_pythons(engines: Sequence[str], pythons: Sequence[str]) -> list[str | None]:
    """Choose each engine's interpreter. A single `--python` goes to those that need it most."""
    if len(pythons) > 2:
        raise UsageError("--python is given once for both engines, or once for each")
    if len(pythons) == 2:
        return list(pythons)
    python = pythons[0] if pythons else None
    needs = [need_of_python(name) for name in engines]
    return [python if need == max(needs) else None for need in needs]


def _workload(request: CompareRequest, model: str | None) -> Workload:
    file, key = request.prompts_file, request.prompt_key
    if key and not file:
        raise UsageError("--prompt-key is for the file of --prompts")
    prompts = tuple(read_prompts(file, model, key)) if file else ()
    counts = REQUEST_COUNTS[request.profile]
    count = counts.greedy if request.num_prompts is None else request.num_prompts
    try:
        return Workload(prompts, count, counts.sampled, request.max_tokens, request.seed)
    except ValueError as error:
        raise UsageError(str(error)) from None


def compares_with_reference(engine: Engine) -> bool:
    """Say whether the reference engine can be given this engine's weights."""
    has_known_default = engine.is_reference or engine.spec.needs_checkpoint
    return "decoding" in engine.spec.laws and (has_known_default or engine.choice.model is not None)


def reference_for(engine: Engine) -> Engine:
    """Return the reference engine, on the same weights as `engine`.

    Another copy of the reference is compared with the installed one. The installed one is compared
    with itself, with speculation off.
    """
    if not compares_with_reference(engine):
        raise UsageError(f"to compare {engine.spec.name} with the reference, give its --model")
    if engine.tiny and not engine.checkpoint:
        names = ", ".join(TINY + name for name in REFERENCE_FAMILIES)
        raise UsageError(f"the reference has no {engine.choice.model}, only {names}")
    choice = EngineChoice(model=engine.choice.model or engine.checkpoint)
    if not engine.is_reference:
        return find_engine(choice)
    args = {name: value for name, value in engine.choice.args.items() if name in DRAFTING_ARGUMENTS}
    reference = find_engine(replace(choice, args=args))
    if reference.package != engine.package:
        return reference
    return find_engine(replace(choice, args={"num_speculative_tokens": 0}))


def _on_same_model(left: Engine, right: Engine) -> tuple[Engine, Engine]:
    """Give both engines the same weights.

    Without `--model`, an engine that would use a built-in model gets the other's tiny checkpoint.
    """
    if left.choice.model or left.spec.name == right.spec.name:
        return left, right
    if left.url or right.url or left.spec.plugin or right.spec.plugin:
        raise UsageError("give --model, so that both engines have the same weights")
    model = left.checkpoint or right.checkpoint

    def with_model(engine: Engine) -> Engine:
        if engine.checkpoint:
            return engine
        return replace(engine, choice=replace(engine.choice, model=model))

    return with_model(left), with_model(right)


def _compare_engines(
    left: Engine,
    right: Engine,
    workload: Workload,
    folder: RunFolder,
    progress: Progress,
    timeout: float,
) -> Run:
    if left.url and right.url:
        check_key_sharing(left.choice, right.choice)
    # The engine under test runs first. That is the one on the right, unless it is the reference.
    only_right_is_reference = right.is_reference and not left.is_reference
    if only_right_is_reference or right.choice.engine == REFERENCE.name:
        first, second, names = left, right, ("left", "right")
    else:
        first, second, names = right, left, ("right", "left")
    pools: list[WorkerPool] = []
    comparison = Comparison(
        workload, _pool_opener(folder.log, timeout, progress, pools), progress.stage
    )
    run = Run([comparison.result], seed=workload.seed, interrupted=True)
    run.started = datetime.now(UTC).isoformat(timespec="seconds")
    folder.save(run)
    try:
        comparison.run(first, second, names)
        run.interrupted = False
    except KeyboardInterrupt:
        progress.say("Stopped. What was found so far is kept.")
    finally:
        progress.clear()
        run.checks = [comparison.result]
        if pools:
            # The second engine is recorded as an argument, so that a report does not take
            # comparisons with different engines for repeats of one run.
            info = describe_engine(pools[0])
            settings = (f"{name}={value}" for name, value in sorted(second.choice.args.items()))
            against = " ".join([f"against={second.choice.engine}", *settings])
            run.engine = replace(info, args=(*info.args, against))
        run.findings = write_compare_replays(comparison, first, second, names, folder)
        folder.save(run)
    return run


def write_compare_replays(
    comparison: Comparison, first: Engine, second: Engine, names: tuple[str, str], folder: RunFolder
) -> list[Finding]:
    """Write a replay file for each finding, and return the findings with their files' names.

    A difference may depend on the other requests in its batch, so each file has all the prompts.
    """
    findings = []
    for number, unnamed in enumerate(comparison.findings, 1):
        finding = naming_model(unnamed, first)
        name, workload = f"replays/compare-{number}.json", comparison.workload
        if not is_about_samples(finding) and not is_fatal(finding):
            workload = replace(workload, samples=0)
        scenario = asdict(CompareScenario(workload, _portable_choice(second, first), names))
        stored = Replay(replace(finding, picture=None), scenario, _portable_choice(first, second))
        folder.write(name, dump_replay(replace(stored, origin=Origin(first.spec.name))))
        findings.append(replace(finding, replay=name))
    return findings


def _portable_choice(engine: Engine, other: Engine) -> EngineChoice:
    """Return an engine's choice without the tiny checkpoint, whose path is in a local cache."""
    borrowed = other.choice.model is None and engine.choice.model == other.checkpoint
    return replace(engine.choice, model=None) if borrowed else engine.choice


def replay_comparison(
    engine: Engine, scenario: CompareScenario, log: Path, timeout: float, progress: Progress
) -> Comparison:
    """Run a stored comparison again, with `engine` as its first engine."""
    comparison = Comparison(
        scenario.workload, _pool_opener(log, timeout, progress, []), progress.stage
    )
    first, second = _on_same_model(engine, find_engine(scenario.against))
    first_name, second_name = scenario.names
    comparison.run(first, second, (first_name, second_name))
    return comparison


def _pool_opener(
    log: Path, timeout: float, progress: Progress, opened: list[WorkerPool]
) -> Callable[[Engine], WorkerPool]:
    """Return a function that opens a pool for an engine, and appends the pool to `opened`."""

    def open_pool(engine: Engine) -> WorkerPool:
        opened.append(WorkerPool(engine, log, timeout, progress.tick))
        return opened[-1]

    return open_pool
