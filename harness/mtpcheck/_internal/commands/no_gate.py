"""The steps at which a run consults its gate. The gates in `gate/` override them."""

from contextlib import ExitStack

from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.results.model import (
    CheckResult,
    Finding,
    Measurement,
    Run,
)
from mtpcheck._internal.search.law_run import LawRun
from mtpcheck._internal.search.locate.locator import Change
from mtpcheck._internal.search.patch.changes import Patch
from mtpcheck._internal.search.witnesses import Witness

#: A check's verdict, and its findings.
Checked = tuple[CheckResult, list[Finding]]
#: The label of the note on an extra model that ran before the change, and no longer does.
STOPPED_RUNNING = "no longer runs"


class NoGate(ExitStack):
    """A run with nothing to compare with, in which every error counts.

    Laws that run side by side call their steps from several threads.
    """

    #: Once `prepare` has run, what differs from a revision, if there is one.
    patch: Patch | None = None
    #: The same, with where the revision's code is.
    change: Change | None = None

    def prepare(self, pool: WorkerPool) -> None:
        """Called before any check runs, and before the engine is imported."""

    def after_scan(self, scanned: Run) -> Run:
        return scanned

    def search(self, law: LawRun) -> tuple[CheckResult, list[Witness]]:
        result = law.find_all()
        return result.check, result.search.witnesses

    def search_extra_model(self, law: LawRun) -> tuple[CheckResult, list[Witness]]:
        """Called for each extra model in turn, after it has played its plan."""
        return self.search(law)

    def after_measuring(
        self, result: CheckResult, measurement: Measurement | None, findings: list[Finding]
    ) -> Checked:
        return result, findings

    def after_compare(self, result: CheckResult, findings: list[Finding]) -> Checked:
        return result, findings

    def stop(self) -> None:
        """Called from another thread, to end the steps that are under way."""

    def finish(self, run: Run, pool: WorkerPool) -> Run:
        """Called if every check has ended."""
        return run
