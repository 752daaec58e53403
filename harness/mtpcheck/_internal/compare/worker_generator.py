"""Generates a comparison's outputs with an engine in a worker process.

A crash is a finding, but it should not hide the differences behind it. So after each crash the
requests are sent again with fewer features switched on.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from mtpcheck._internal.compare.generation import CrashError, Generation, Tokens
from mtpcheck._internal.install.worker_pool import LawSetup, WorkerPool
from mtpcheck._internal.install.worker_process import WorkerLostError
from mtpcheck._internal.results.model import Finding
from mtpcheck._internal.results.records import from_json
from mtpcheck._internal.scenarios.batch import NAMES
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings

#: Calls a function as soon as one of the run's jobs is free, and returns its result.
JobRunner = Callable[[Callable[[], Any]], Any]


class _Mode(NamedTuple):
    settings: Settings
    logprobs: bool
    #: What was switched off, for the report.
    description: str


_BATCH_SIZE = len(NAMES)
_PLAIN_SETTINGS = Settings(drafts=2, max_seqs=_BATCH_SIZE)
#: The engine starts in the first mode, and each crash moves it to the next.
_MODES = (
    _Mode(replace(_PLAIN_SETTINGS, prefix_cache=True, reorder=True), True, ""),
    _Mode(_PLAIN_SETTINGS, True, "with no prefix cache and no reordering"),
    _Mode(_PLAIN_SETTINGS, False, "with no prefix cache, no reordering and no logprobs"),
    _Mode(replace(_PLAIN_SETTINGS, drafts=0), True, "with no speculation"),
)


class WorkerGenerator:
    """A `TokenGenerator` that also records crashes, and reasons to distrust the output."""

    def __init__(self, pool: WorkerPool, run_as_job: JobRunner) -> None:
        self._pool, self._run_as_job = pool, run_as_job
        setup: LawSetup = run_as_job(lambda: pool.describe("decoding"))
        self.capabilities = setup.capabilities.decoding
        self.tolerance = self.capabilities.tolerance
        self.crashes: list[Finding] = []
        #: The reasons why agreement with this engine would not count as a pass.
        self.doubts: set[str] = set()
        self._mode_index = 0
        self._last_settings = _PLAIN_SETTINGS

    @property
    def fallback(self) -> str:
        """Which features were switched off after a crash, or "" if there was no crash."""
        return _MODES[self._mode_index].description

    def generate(self, requests: Sequence[Request]) -> list[Generation]:
        generations: list[Generation] = []
        while (start := len(generations)) < len(requests):
            try:
                generations += self._generate_batch(requests[start : start + _BATCH_SIZE])
            except CrashError as error:
                if all(error.finding.subject != crash.subject for crash in self.crashes):
                    self.crashes.append(error.finding)
                if self._mode_index + 1 == len(_MODES):
                    raise
                self._mode_index += 1
        return generations

    def draft_logit_margin(self, tokens: Tokens, drafts: Tokens) -> float | None:
        margin: float | None = self._ask(
            "draft_logit_margin", settings=asdict(self._last_settings), tokens=tokens, drafts=drafts
        )
        return margin

    def _ask(self, command: str, **arguments: Any) -> Any:
        reply = self._run_as_job(lambda: self._pool.ask("decoding", command, arguments, slow=True))
        return reply.value

    def _generate_batch(self, requests: Sequence[Request]) -> list[Generation]:
        mode = _MODES[self._mode_index]
        if not mode.logprobs:
            requests = [replace(r, params=replace(r.params, logprobs=None)) for r in requests]
        scenario = self.capabilities.fit(DecodingScenario(mode.settings, tuple(requests)))
        self._last_settings = scenario.settings
        try:
            reply = self._ask("generate", scenario=asdict(scenario))
        except WorkerLostError as error:
            reply = {"crash": asdict(self._pool.finding_of_loss("compare", error))}
        self.doubts.update(reply.get("doubts", ()))
        if "crash" in reply:
            crash = from_json(Finding, reply["crash"])
            raise CrashError(replace(crash, steps=tuple(scenario.steps()[:1])))
        if not (mode.logprobs and mode.settings.drafts):
            left_out = "drafts" if mode.logprobs else "logprobs"
            self.doubts.add(f"after a crash, {left_out} were not compared")
        expectations: dict[str, Any] = {
            "logprobs_requested": mode.logprobs,
            "may_stop_early": self.capabilities.cannot_ignore_eos,
        }
        if self.capabilities.draft_method != "mtp":
            expectations["request_steps"] = []
        return [from_json(Generation, answer | expectations) for answer in reply["answers"]]
