"""Serves a scenario's requests together, and compares each with what it generates alone."""

from dataclasses import replace

from mtpcheck._internal.results.judgement import Coverage, Judgement
from mtpcheck._internal.results.model import Note
from mtpcheck._internal.results.outputs import Output, RequestStep, Step
from mtpcheck._internal.scenarios.capabilities import DecodingCapabilities
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Settings
from mtpcheck._internal.worker.engines.generation import DecodingDriver, DraftOracle
from mtpcheck._internal.worker.laws.base import Law
from mtpcheck._internal.worker.laws.decoding.drafts import (
    OracleDrafts,
    check_acceptance,
    count_tokens_fixed_by_seed,
)
from mtpcheck._internal.worker.laws.decoding.expected import ExpectedOutput, SoloRuns
from mtpcheck._internal.worker.laws.decoding.outputs import check_end, check_logprobs, check_tokens
from mtpcheck._internal.worker.laws.decoding.picture import finding_with_picture
from mtpcheck._internal.worker.laws.decoding.prefill_drafts import PrefillDraftChecker
from mtpcheck._internal.worker.laws.decoding.serve import ServeResult, StalledError, serve
from mtpcheck._internal.worker.laws.decoding.violation import ViolationError
from mtpcheck._internal.worker.shared_cache import SharedCache

#: How many other seeds are tried to confirm a finding in a scenario with sampled requests.
_SEED_RETRIES = 2


class DecodingLaw(Law):
    def __init__(self, driver: DecodingDriver, cache: SharedCache) -> None:
        self._driver = driver
        self.capabilities: DecodingCapabilities = driver.capabilities
        self._solo_runs = SoloRuns(driver, cache)
        self._prefill_checker = PrefillDraftChecker(driver, cache)

    def coverage(self) -> Coverage:
        capabilities = self.capabilities
        out_of_reach = self._out_of_reach()
        for values in capabilities.incompatible:
            out_of_reach.append(" with ".join(f"{name}={values[name]}" for name in sorted(values)))
        if capabilities.lossy:
            out_of_reach.append(f"seeded requests, as it is lossy: {capabilities.lossy}")
        speculates = capabilities.features["drafts"] != [0]
        required = ["an accepted draft", "a rejected draft"] if speculates else []
        return Coverage(required, notes=[Note("out of reach", text) for text in out_of_reach])

    def _out_of_reach(self) -> list[str]:
        return [f"{name}: {reason}" for name, reason in self.capabilities.unsupported.items()]

    def judge(self, scenario: DecodingScenario) -> Judgement:
        judgement = self._play(scenario)
        # Rounding can move a seeded draw across the boundary between two tokens. That happens for
        # one seed in thousands, so a finding only counts if there is one under another seed too.
        if judgement.findings and any(request.params.temperature for request in scenario.requests):
            retries = (self._play(_reseeded(scenario, n + 1)) for n in range(_SEED_RETRIES))
            if not any(retry.findings for retry in retries):
                judgement.findings = []
        judgement.cut_short = bool(judgement.findings)  # The first finding ends the checks.
        return judgement

    def _play(self, scenario: DecodingScenario) -> Judgement:
        settings, judgement = scenario.settings, Judgement()
        try:
            expected, requests, scripts = {}, {}, {}
            for name, request in scenario.named().items():
                expected[name] = self._solo_runs.expected_for(request, settings)
                requests[name] = replace(request, params=expected[name].params)
                scripts[name] = expected[name].script
            served = serve(self._driver, settings, requests, scripts)
            _record_coverage(served, judgement)
            for number, step in enumerate(served.steps):
                _check_slots(number, step)
            self._check_requests(served, expected, settings)
            if served.held_blocks:
                message = "Every request has ended, and some 'kv_blocks' are not free."
                raise ViolationError("leaked-blocks", "kv_blocks", message, 0, served.held_blocks)
        except ViolationError as violation:
            judgement.findings.append(
                finding_with_picture(violation, served, expected, self.capabilities)
            )
        except StalledError as error:
            judgement.findings.append(error.finding("decoding"))
        return judgement

    def _check_requests(
        self, served: ServeResult, expected: dict[str, ExpectedOutput], settings: Settings
    ) -> None:
        """Check the tokens of all requests first, as a wrong token makes all else wrong too."""
        capabilities, outputs = self.capabilities, served.outputs
        constrained = bool(settings.chunk or settings.preemption or settings.max_len)
        trims = capabilities.trims_drafts and constrained
        matching = []
        for name, output in outputs.items():
            comparable = len(output.tokens)
            if trims and expected[name].params.temperature:
                comparable = count_tokens_fixed_by_seed(served.steps_of(name), settings.drafts)
            prefix = replace(output, tokens=output.tokens[:comparable])
            if check_tokens(name, prefix, expected[name], capabilities) and prefix == output:
                matching.append(name)
        for name, output in outputs.items():
            aborted = name in served.aborted
            check_end(name, output, expected[name], capabilities.eos_token_ids, aborted)
        for name in matching:
            output, steps = outputs[name], served.steps_of(name)
            self._check_target_logprobs(name, output, expected[name])
            check_acceptance(name, steps, output, expected[name], settings.drafts, trims)
            if settings.drafts and output.tokens:
                self._check_drafts(name, steps, output, expected[name], settings)

    def _check_target_logprobs(self, name: str, output: Output, expected: ExpectedOutput) -> None:
        alone = expected.alone.logprobs[: len(output.tokens)]
        tokens = [entry.token for entry in alone]
        if tokens != output.tokens:
            message = f"Even alone, request {name}'s 'logprobs' are not for its tokens."
            raise ViolationError("wrong-logprob", "logprobs", message, output.tokens, tokens)
        top, tolerance = expected.params.logprobs, self.capabilities.tolerance
        wanted = [] if top is None else alone
        check_logprobs(name, "logprobs", output.logprobs, wanted, top or 0, tolerance)

    def _check_drafts(
        self,
        name: str,
        steps: list[RequestStep],
        output: Output,
        expected: ExpectedOutput,
        settings: Settings,
    ) -> None:
        """Compare a request's drafts and draft logprobs with those that are computed afresh."""
        top, tolerance = expected.params.draft_logprobs, self.capabilities.tolerance
        wanted = []
        if isinstance(self._driver, DraftOracle):
            clean = OracleDrafts(self._driver, settings, expected, output.tokens)
            if not expected.params.temperature:
                clean.check(name, steps)
            if top is not None:
                wanted = clean.logprobs()
        else:
            self._prefill_checker.check(name, steps, expected, settings)
            if top is not None:
                wanted = self._solo_runs.draft_logprobs(expected, settings)[: len(output.tokens)]
        check_logprobs(name, "draft_logprobs", output.draft_logprobs, wanted, top or 0, tolerance)


def _record_coverage(served: ServeResult, judgement: Judgement) -> None:
    """Record which features took effect, and whether drafts were accepted and rejected."""
    outputs = served.outputs.values()
    judgement.mix = served.effective_features | {
        "logprobs": int(any(output.logprobs for output in outputs)),
        "draft_logprobs": int(any(output.draft_logprobs for output in outputs)),
    }
    if any(output.accepted for output in outputs):
        judgement.judged.append("an accepted draft")
    if any(output.accepted < output.drafted for output in outputs):
        judgement.judged.append("a rejected draft")


def _check_slots(number: int, step: Step) -> None:
    """Check that a step writes no KV slot that holds a live token.

    Requests may share the slots of a common prefix, as long as they only read them.
    """
    for group, slots in enumerate(step.slots):
        owners = {slot: name for name, held in slots.held.items() for slot in held}
        for name, written in slots.written.items():
            for slot in written:
                if slot in owners:
                    message = (
                        f"In step {number}, request {name}'s 'slot_mapping' for group {group} has "
                        f"slot {slot}, where a live token of request {owners[slot]} is."
                    )
                    raise ViolationError(
                        "shared-slot", "slot_mapping", message, "a free slot", written
                    )
                owners[slot] = name


def _reseeded(scenario: DecodingScenario, attempt: int) -> DecodingScenario:
    requests = [
        replace(
            request,
            params=replace(request.params, seed=(request.params.seed or 0) + 1000 * attempt),
        )
        for request in scenario.requests
    ]
    return replace(scenario, requests=tuple(requests))
