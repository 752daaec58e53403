"""`mtpcheck doctor`: which checks can run on an engine here, and what the others need."""

import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from mtpcheck._internal.commands.compare import reference_for
from mtpcheck._internal.commands.engine_info import describe
from mtpcheck._internal.commands.run import Plan, checks_of
from mtpcheck._internal.install.engines import Engine
from mtpcheck._internal.install.environments import setup_name
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.install.worker_process import RefusedError
from mtpcheck._internal.report.progress import Progress
from mtpcheck._internal.results.model import CHECKS, SOURCE_CHECKS, EngineInfo, Note

_MISSING = re.compile(r"No module named '(\w+)")


@dataclass(frozen=True)
class Readiness:
    check: str
    applies: bool
    problem: str | None = None
    notes: list[Note] = field(default_factory=list)


def examine(
    engine: Engine, timeout: float, progress: Progress
) -> tuple[EngineInfo, list[Readiness]]:
    """Each law is set up as a run would set it up, and judges nothing."""
    applies, found = checks_of(engine, Plan()), {}
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "worker.log")
        with WorkerPool(engine, log, timeout, progress.tick, preload=engine.spec.laws) as pool:
            for law in engine.spec.laws:
                progress.stage(f"setting up {law}")
                found[law] = _ready(pool, law, law)
                pool.release(law)
        if "compare" in applies and found["decoding"].problem:
            found["compare"] = Readiness("compare", True, "it needs what decoding needs")
        elif "compare" in applies:
            with WorkerPool(reference_for(engine), log, timeout, progress.tick) as reference:
                problem = _ready(reference, "decoding", "compare").problem
            found["compare"] = Readiness("compare", True, problem and f"the reference: {problem}")
    progress.clear()
    return describe(pool), [found.get(c) or _plain(c, c in applies, engine) for c in CHECKS]


def _ready(pool: WorkerPool, law: str, check: str) -> Readiness:
    try:
        notes = pool.describe(law).coverage.notes
    except RefusedError as error:
        return Readiness(check, True, str(error), list(_advice(str(error), pool.engine)))
    return Readiness(check, True, notes=[note for note in notes if note.label == "out of reach"])


def _plain(check: str, applies: bool, engine: Engine) -> Readiness:
    if applies:
        return Readiness(check, True)
    if check == "compare":
        return Readiness(check, False, "give --model, so that the reference has the same weights")
    why = "a server shows no source" if check in SOURCE_CHECKS else "its adapter does not drive it"
    return Readiness(check, False, why)


def _advice(problem: str, engine: Engine) -> Iterator[Note]:
    if missing := _MISSING.search(problem):
        yield Note("install", f"the package that has '{missing[1]}', for {engine.python}")
        if engine.spec.installation:
            name = setup_name(engine.spec)
            yield Note("or", f'use a ready environment: --python "$(mtpcheck setup {name})"')
