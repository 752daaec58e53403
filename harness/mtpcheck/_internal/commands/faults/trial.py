"""Runs checks on an edited copy of the reference engine, each until it first finds an error."""

import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from mtpcheck._internal.commands.faults.definitions import Edit, inject
from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.results.model import SOURCE_CHECKS, Finding
from mtpcheck._internal.results.replay import EngineChoice
from mtpcheck._internal.search.law_run import run_law
from mtpcheck._internal.search.search import Search, StopSearch
from mtpcheck._internal.static.scan import scan


@dataclass(frozen=True)
class Attempt:
    check: str
    seconds: float
    finding: Finding | None  # the first error
    verdict: str


class Bench:
    """One worker serves every copy, as importing torch takes longer than most faults last."""

    def __init__(self, pool: WorkerPool, profile: str, seed: int) -> None:
        self.pool, self._profile, self.seed = pool, profile, seed
        self._sound = pool.engine

    @contextmanager
    def injected(self, edits: Iterable[Edit]) -> Iterator[None]:
        with tempfile.TemporaryDirectory(prefix="mtpcheck-fault-") as root:
            copy = inject(edits, self._sound.package, Path(root).resolve())
            self.pool.switch(replace(self._sound, package=copy))
            yield

    def attempt(self, check: str) -> Attempt:
        started, engine = time.monotonic(), self.pool.engine
        if check in SOURCE_CHECKS:
            run = scan([engine.package], [check], root=engine.root, use_cache=False)
            errors, verdict = run.errors, run.checks[0].verdict
        else:
            result, search = run_law(self.pool, check, self._profile, self.seed, _stop_at_error)
            errors, verdict = _errors(search), result.verdict
        seconds = round(time.monotonic() - started, 2)
        return Attempt(check, seconds, next(iter(errors), None), verdict)


@contextmanager
def open_bench(log: Path, profile: str = "ci", seed: int = 0) -> Iterator[Bench]:
    with WorkerPool(find_engine(EngineChoice()), log) as pool:
        yield Bench(pool, profile, seed)


def _errors(search: Search) -> list[Finding]:
    return [w.finding for w in search.witnesses if w.finding.severity == "error"]


def _stop_at_error(search: Search) -> None:
    if _errors(search):
        raise StopSearch("caught")
