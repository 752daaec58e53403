"""An engine in a worker, as one side of a comparison."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from mtpcheck._internal.compare.side import Answer, CrashError, Tokens
from mtpcheck._internal.install.worker_process import Worker, WorkerLostError
from mtpcheck._internal.results.model import Finding
from mtpcheck._internal.results.records import from_json
from mtpcheck._internal.scenarios.batch import NAMES
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings
from mtpcheck._internal.search.law_run import ask_reach, finding_of_loss
from mtpcheck._internal.search.plans.decoding import fitted

_AT_ONCE = len(NAMES)
_PLAIN = Settings(drafts=2, max_seqs=_AT_ONCE)
#: What is tried, in turn. A crash with features on is a finding, and hides nothing behind it.
_WAYS = (
    (replace(_PLAIN, prefix_cache=True, reorder=True), True, ""),
    (_PLAIN, True, "with no prefix cache and no reordering"),
    (_PLAIN, False, "with no prefix cache, no reordering and no logprobs"),
)


class WorkerSide:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self.choices: dict[str, Any] = ask_reach(worker, "decoding").choices
        self.tolerance: float = self.choices["tolerance"]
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

    def draft_lead(self, tokens: Tokens, drafts: Tokens) -> float | None:
        lead: float | None = self._worker.ask(
            "draft_lead", slow=True, settings=asdict(self._settings), tokens=tokens, drafts=drafts
        )
        return lead

    def _serve(self, requests: Sequence[Request]) -> list[Answer]:
        settings, logprobs, _ = _WAYS[self._way]
        if not logprobs:
            self.doubts.add("after a crash, logprobs were not compared")
            requests = [replace(r, params=replace(r.params, logprobs=None)) for r in requests]
        scenario = fitted(self.choices, DecodingScenario(settings, tuple(requests)))
        self._settings = scenario.settings
        try:
            served = self._worker.ask("serve", slow=True, scenario=asdict(scenario))
        except WorkerLostError as error:
            served = {"crash": asdict(finding_of_loss("compare", error, self._worker))}
        self.doubts.update(served.get("doubts", ()))
        self.outdated |= served.get("outdated", False)
        if "crash" in served:
            crash = from_json(Finding, served["crash"])
            raise CrashError(replace(crash, steps=tuple(scenario.steps()[:1])))
        known = {"has_logprobs": logprobs, "may_stop": self.choices["stops_early"]}
        return [from_json(Answer, answer | known) for answer in served["answers"]]
