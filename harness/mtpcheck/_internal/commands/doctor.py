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
from mtpcheck._internal.install.worker_process import RefusedError, Worker
from mtpcheck._internal.report.progress import Progress
from mtpcheck._internal.results.model import CHECKS, SOURCE_CHECKS, EngineInfo, Note
from mtpcheck._internal.search.law_run import ask_reach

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
        with Worker(engine, log, timeout, progress.tick) as worker:
            for law in engine.kind.laws:
                progress.stage(f"setting up {law}")
                found[law] = _ready(worker, law, law)
        if "compare" in applies and found["decoding"].problem:
            found["compare"] = Readiness("compare", True, "it needs what decoding needs")
        elif "compare" in applies:
            with Worker(reference_for(engine), log, timeout, progress.tick) as reference:
                problem = _ready(reference, "decoding", "compare").problem
            found["compare"] = Readiness("compare", True, problem and f"the reference: {problem}")
    progress.clear()
    return describe(worker), [found.get(c) or _plain(c, c in applies, engine) for c in CHECKS]


def _ready(worker: Worker, law: str, check: str) -> Readiness:
    try:
        notes = ask_reach(worker, law).notes
    except RefusedError as error:
        return Readiness(check, True, str(error), list(_advice(str(error), worker.engine)))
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
        name = {"vllm": "vllm@RELEASE", "fastdeploy": "fastdeploy"}.get(engine.kind.name)
        if name:
            yield Note("or", f'use a ready environment: --python "$(mtpcheck setup {name})"')
