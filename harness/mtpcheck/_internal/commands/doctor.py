"""`mtpcheck doctor`: says which checks can run on an engine here, and what the others need."""

import re
import tempfile
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from mtpcheck._internal.commands.compare import reference_for
from mtpcheck._internal.commands.engine_info import describe_engine
from mtpcheck._internal.commands.plan import Plan, checks_of
from mtpcheck._internal.install.devices import NoGpuError, gpu_seen_by, is_gpu
from mtpcheck._internal.install.engines import Engine
from mtpcheck._internal.install.environments import setup_name
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.install.worker_process import RefusedError
from mtpcheck._internal.report.progress import Progress
from mtpcheck._internal.report.terminal import engine_lines
from mtpcheck._internal.report.text import note_lines, printable
from mtpcheck._internal.results.model import CHECKS, SOURCE_CHECKS, EngineInfo, Note
from mtpcheck._internal.scenarios.capabilities import Capabilities
from mtpcheck._internal.search.judge import Judge
from mtpcheck._internal.search.plans.registry import plan_law
from mtpcheck._internal.worker.engines.spec import FromGit

_MISSING_MODULE = re.compile(r"No module named '(\w+)")
#: A bug of the engine may cut a trial short, before it reaches what cannot run. Another follows.
_MOST_TRIALS = 3
#: A trial of `sampling` need not detect a bias, so it is short.
_SAMPLING_ROUNDS = 6
_WIDTH = 100


@dataclass(frozen=True)
class Readiness:
    """Whether one check can run."""

    check: str
    applies: bool
    #: Why the check cannot run, or why it does not apply.
    problem: str | None = None
    notes: list[Note] = field(default_factory=list)


def run_doctor(engine: Engine, timeout: float, progress: Progress) -> tuple[str, int]:
    """Return the table of checks to print, and the exit status."""
    gpu = [_try_gpu(engine, progress)] if is_gpu(engine.choice.device) and not engine.url else []
    info, checks = _examine(engine, timeout, progress)
    checks = [*gpu, *checks]
    lines = [*engine_lines(info), ""]
    for readiness in checks:
        lines += _table_rows(readiness)
    if names := ", ".join(engine.spec.tiny_architectures):
        text = f"--model tiny:ARCH tries any architecture. These are known to run: {names}"
        lines += ["", textwrap.fill(text, _WIDTH)]
    status = 3 if any(readiness.applies and readiness.problem for readiness in checks) else 0
    return printable("\n".join(lines)), status


def _table_rows(readiness: Readiness) -> list[str]:
    state = "cannot run" if readiness.problem else "can run"
    if not readiness.applies:
        state = "n/a"
    row = f"{readiness.check:<9} {state:<12} {readiness.problem or ''}".rstrip()
    return [row, *(f"  {line}" for line in note_lines(readiness.notes))]


def _try_gpu(engine: Engine, progress: Progress) -> Readiness:
    """Say whether the engine's own interpreter can compute on a GPU."""
    spec = engine.spec
    progress.stage("looking for a GPU")
    try:
        name = gpu_seen_by(engine.python, spec.framework)
    except NoGpuError as error:
        notes = [Note("interpreter", engine.python)]
        if isinstance(spec.installation, FromGit) and spec.installation.gpu_requirement:
            command = f"mtpcheck setup {spec.name} --device gpu --index URL"
            notes.append(Note("install", f"`{command}` makes an interpreter for GPUs"))
        return Readiness("gpu", True, str(error), notes)
    return Readiness("gpu", True, notes=[Note("device", f"{name}, as {spec.framework} sees it")])


def _examine(
    engine: Engine, timeout: float, progress: Progress
) -> tuple[EngineInfo, list[Readiness]]:
    """Set each law up as a run would, and play one of its scenarios."""
    applicable, tried = checks_of(engine, Plan()), {}
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "worker.log")
        with WorkerPool(engine, log, timeout, progress.tick, preload=engine.spec.laws) as pool:
            for law in engine.spec.laws:
                progress.stage(f"trying {law}")
                tried[law] = _try_law(pool, law, law)
                pool.release(law)
        if engine.tiny and not engine.checkpoint:
            tried["compare"] = Readiness("compare", False, "the reference lacks this architecture")
        elif "compare" in applicable and tried["decoding"].problem:
            tried["compare"] = Readiness("compare", True, "it needs what decoding needs")
        elif "compare" in applicable:
            with WorkerPool(reference_for(engine), log, timeout, progress.tick) as reference:
                problem = _try_law(reference, "decoding", "compare").problem
            tried["compare"] = Readiness("compare", True, problem and f"the reference: {problem}")
    progress.clear()
    checks = [tried.get(check) or _untried(check, check in applicable) for check in CHECKS]
    return describe_engine(pool), checks


def _try_law(pool: WorkerPool, law: str, check: str) -> Readiness:
    try:
        description = pool.describe(law)
        _play_trials(pool, law, description.capabilities)
    except RefusedError as error:
        return Readiness(check, True, str(error), list(_install_advice(str(error), pool.engine)))
    notes = [note for note in description.coverage.notes if note.label == "out of reach"]
    return Readiness(check, True, notes=notes)


def _play_trials(pool: WorkerPool, law: str, capabilities: Capabilities) -> None:
    """Play the law's first planned scenarios until one runs to its end. Findings do not matter."""
    judge = Judge(pool, law)
    for scenario in plan_law(law, capabilities, strength=1, seed=0).planned[:_MOST_TRIALS]:
        trial = replace(scenario, rounds=_SAMPLING_ROUNDS) if law == "sampling" else scenario
        if not judge.judge(trial).cut_short:
            return


def _untried(check: str, applies: bool) -> Readiness:
    """Describe a check that was not set up, because it only reads source or does not apply."""
    if applies:
        return Readiness(check, True)
    if check == "compare":
        return Readiness(check, False, "give --model, so that the reference has the same weights")
    why = "a server shows no source" if check in SOURCE_CHECKS else "its adapter does not drive it"
    return Readiness(check, False, why)


def _install_advice(problem: str, engine: Engine) -> Iterator[Note]:
    """If a module is missing, say how to get it."""
    if missing := _MISSING_MODULE.search(problem):
        yield Note("install", f"the package that has '{missing[1]}', for {engine.python}")
        if engine.spec.installation:
            name = setup_name(engine.spec)
            yield Note("or", f'use a ready environment: --python "$(mtpcheck setup {name})"')
