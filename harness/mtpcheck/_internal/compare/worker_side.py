"""An engine in a worker, as one side of a comparison."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any

from mtpcheck._internal.compare.side import Answer, CrashError, Tokens
from mtpcheck._internal.install.worker_pool import LawSetup, WorkerPool
from mtpcheck._internal.install.worker_process import WorkerLostError
from mtpcheck._internal.results.model import Finding
from mtpcheck._internal.results.records import from_json
from mtpcheck._internal.scenarios.batch import NAMES
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings

#: It calls a function once one of the run's jobs is free, and returns the result.
JobRunner = Callable[[Callable[[], Any]], Any]

_AT_ONCE = len(NAMES)
_PLAIN = Settings(drafts=2, max_seqs=_AT_ONCE)
#: What is tried, in turn. A crash with features on is a finding, and hides nothing behind it.
_WAYS = (
    (replace(_PLAIN, prefix_cache=True, reorder=True), True, ""),
    (_PLAIN, True, "with no prefix cache and no reordering"),
    (_PLAIN, False, "with no prefix cache, no reordering and no logprobs"),
)


class WorkerSide:
    def __init__(self, pool: WorkerPool, as_a_job: JobRunner) -> None:
        self._pool, self._as_a_job = pool, as_a_job
        setup: LawSetup = as_a_job(lambda: pool.describe("decoding"))
        self.capabilities = setup.capabilities.decoding
        self.tolerance = self.capabilities.tolerance
        self.crashes: list[Finding] = []
        self.doubts: set[str] = set()
        self.outdated = False  # whether a stand-in ran whose C++ has changed
        self._way = 0
        self._settings = _PLAIN

    @property
    def retreat(self) -> str:
        """How it came to run after a crash, if it had one."""
        return _WAYS[self._way][2]

    def generate(self, requests: Sequence[Request]) -> list[Answer]:
        answers: list[Answer] = []
        while len(answers) < len(requests):
            try:
                answers += self._serve(requests[len(answers) :][:_AT_ONCE])
            except CrashError as error:
                if all(error.finding.subject != crash.subject for crash in self.crashes):
                    self.crashes.append(error.finding)
                if self._way + 1 == len(_WAYS):
                    raise
                self._way += 1
        return answers

    def draft_logit_margin(self, tokens: Tokens, drafts: Tokens) -> float | None:
        lead: float | None = self._ask(
            "draft_logit_margin", settings=asdict(self._settings), tokens=tokens, drafts=drafts
        )
        return lead

    def _ask(self, command: str, **arguments: Any) -> Any:
        return self._as_a_job(
            lambda: self._pool.ask("decoding", command, arguments, slow=True)
        ).value

    def _serve(self, requests: Sequence[Request]) -> list[Answer]:
        settings, logprobs, _ = _WAYS[self._way]
        if not logprobs:
            self.doubts.add("after a crash, logprobs were not compared")
            requests = [replace(r, params=replace(r.params, logprobs=None)) for r in requests]
        scenario = self.capabilities.fit(DecodingScenario(settings, tuple(requests)))
        self._settings = scenario.settings
        try:
            served = self._ask("generate", scenario=asdict(scenario))
        except WorkerLostError as error:
            served = {"crash": asdict(self._pool.finding_of_loss("compare", error))}
        self.doubts.update(served.get("doubts", ()))
        self.outdated |= served.get("outdated", False)
        if "crash" in served:
            crash = from_json(Finding, served["crash"])
            raise CrashError(replace(crash, steps=tuple(scenario.steps()[:1])))
        known = {"has_logprobs": logprobs, "may_stop": self.capabilities.cannot_ignore_eos}
        return [from_json(Answer, answer | known) for answer in served["answers"]]
