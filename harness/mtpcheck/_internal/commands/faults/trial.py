"""Injects a fault into a copy of the reference engine, and runs checks until they catch it."""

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
    """One check's attempt to catch a fault."""

    check: str
    seconds: float
    #: The first error that the check found.
    finding: Finding | None
    verdict: str


class FaultInjector:
    """Runs checks on the reference engine, and on faulty copies of it.

    All copies are imported by one process, because importing torch takes longer than catching
    most faults.
    """

    def __init__(self, pool: WorkerPool, profile: str, seed: int) -> None:
        self.pool, self._profile, self.seed = pool, profile, seed
        self._original = pool.engine

    @contextmanager
    def injected(self, edits: Iterable[Edit]) -> Iterator[None]:
        """Switch to a copy of the engine with these edits. The copy is deleted after the block."""
        with tempfile.TemporaryDirectory(prefix="mtpcheck-fault-") as root:
            copy = inject(edits, self._original.package, Path(root).resolve())
            self.pool.switch(replace(self._original, package=copy))
            yield

    def attempt(self, check: str) -> Attempt:
        """Run a check on the current copy. A law stops at its first error, without shrinking."""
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
def open_injector(log: Path, profile: str = "ci", seed: int = 0) -> Iterator[FaultInjector]:
    # With more jobs, a prefetched scenario could still be under way when the engine is switched.
    with WorkerPool(find_engine(EngineChoice()), log, jobs=1) as pool:
        yield FaultInjector(pool, profile, seed)


def _errors(search: Search) -> list[Finding]:
    return [w.finding for w in search.witnesses if w.finding.severity == "error"]


def _stop_at_error(search: Search) -> None:
    if _errors(search):
        raise StopSearch("caught")
