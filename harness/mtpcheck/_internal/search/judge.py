"""Has a law's scenarios judged by the workers, several at once if there are several jobs."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import asdict
from functools import partial
from typing import Any, NamedTuple

from mtpcheck._internal.install.worker_pool import Reply, WorkerPool
from mtpcheck._internal.install.worker_process import WorkerLostError
from mtpcheck._internal.results.judgement import Judgement
from mtpcheck._internal.results.records import from_json
from mtpcheck._internal.scenarios.decoding import DecodingScenario
from mtpcheck._internal.scenarios.protocols import Scenario


class Priorities(NamedTuple):
    """The scheduler's priorities for one check's requests. The lowest number runs first."""

    #: For the request that the check is waiting for.
    needed: int
    #: For those that the check is certain to need later.
    ahead: int


#: `metadata` may be limited to one worker, so it starts first, or it would end the run on one core.
#: `decoding` takes longest, and shrinks one scenario at a time, so it may use every other job.
#: The other checks get a second worker only when a job is idle, as each worker must set its law up.
PRIORITIES = {
    "metadata": Priorities(0, 11),
    "decoding": Priorities(1, 1),
    "sampling": Priorities(2, 10),
    "batch": Priorities(3, 12),
    "compare": Priorities(4, 13),
}
#: For a request that is needed only if the one before it has a certain outcome.
_GUESS = 20


class Lines(dict[str, Sequence[int]]):
    """The lines that one scenario ran, by file, and how the changed files' conditions came out."""

    def __init__(self, lines: Mapping[str, Sequence[int]], conditions: Mapping[str, float]) -> None:
        super().__init__(lines)
        #: `FILE:LINE:COLUMN` has the least distance between the numbers that a condition compared.
        #: That key with `:True` or `:False` after it is there if the condition had this outcome.
        self.conditions = conditions


class _Request(NamedTuple):
    reply: Future[Reply]
    priority: int


class Judge:
    """Judges the scenarios of one law. Each crosses to a worker once, and its judgement back."""

    def __init__(self, pool: WorkerPool, law: str, **options: Any) -> None:
        """`options` go with each request, such as `trace=True` for the steps of a pass."""
        self._options = options
        self._pool, self._law, self._priorities = pool, law, PRIORITIES[law]
        #: If set, nothing is computed ahead, and so one worker plays every scenario.
        self.in_order = False
        #: What each scenario ran, in the order in which they were judged.
        self.lines: dict[Scenario, Lines] = {}
        self._prefetched: dict[Scenario, _Request] = {}

    def judge(self, scenario: Scenario) -> Judgement:
        """Wait for a scenario's judgement. A worker that is lost in the scenario is a finding."""
        try:
            reply = self._reply_to(scenario)
        except WorkerLostError as error:
            return Judgement([self._pool.finding_of_loss(self._law, error)], cut_short=True)
        self._pool.count_lines(reply)
        judgement = dict(reply.value)
        self.lines[scenario] = Lines(reply.lines, judgement.pop("conditions"))
        return from_json(Judgement, judgement).with_traces()

    def prefetch(self, scenarios: Sequence[Scenario], certain: bool) -> None:
        """Let idle jobs start on the scenarios that come next, in place of those named before."""
        jobs = self._pool.scheduler.jobs
        if jobs == 1 or self.in_order:
            return
        wanted = dict.fromkeys(scenarios if certain else scenarios[:jobs])
        for scenario, request in list(self._prefetched.items()):
            if scenario not in wanted and request.reply.cancel():
                del self._prefetched[scenario]
        priority = self._priorities.ahead if certain else _GUESS
        for scenario in wanted:
            if scenario not in self._prefetched:
                reply = self._pool.scheduler.submit(partial(self._ask, scenario), priority)
                self._prefetched[scenario] = _Request(reply, priority)

    def _reply_to(self, scenario: Scenario) -> Reply:
        needed = self._priorities.needed
        request = self._prefetched.pop(scenario, None)
        if request is None or (request.priority > needed and request.reply.cancel()):
            return self._pool.scheduler.run(partial(self._ask, scenario), needed)
        return request.reply.result()

    def _ask(self, scenario: Any) -> Reply:
        arguments = {"law": self._law, "scenario": asdict(scenario), **self._options}
        is_long = isinstance(scenario, DecodingScenario) and scenario.is_long
        return self._pool.ask(self._law, "judge", arguments, slow=is_long)
