"""Serves a scenario's requests together, and holds each against what it gets alone."""

from dataclasses import replace

from mtpcheck._internal.results.judgement import Coverage, Judgement
from mtpcheck._internal.results.model import Note
from mtpcheck._internal.results.outputs import Step
from mtpcheck._internal.scenarios.capabilities import DecodingCapabilities
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Settings
from mtpcheck._internal.worker.engines.generation import DecodingDriver, DraftOracle
from mtpcheck._internal.worker.laws.base import Law
from mtpcheck._internal.worker.laws.decoding.breach import BreachError
from mtpcheck._internal.worker.laws.decoding.drafts import (
    CleanDrafts,
    check_acceptance,
    fixed_by_seed,
)
from mtpcheck._internal.worker.laws.decoding.expected import Expectations, Expected
from mtpcheck._internal.worker.laws.decoding.outputs import check_end, check_logprobs, check_tokens
from mtpcheck._internal.worker.laws.decoding.picture import pictured
from mtpcheck._internal.worker.laws.decoding.prefilled import Prefilled
from mtpcheck._internal.worker.laws.decoding.serve import Served, StalledError, serve
from mtpcheck._internal.worker.shared_cache import SharedCache

_SEED_RETRIES = 2


class DecodingLaw(Law):
    def __init__(self, driver: DecodingDriver, cache: SharedCache) -> None:
        self._driver = driver
        self.capabilities: DecodingCapabilities = driver.capabilities
        self._expectations = Expectations(driver, cache)
        self._prefilled = Prefilled(driver, cache)

    def coverage(self) -> Coverage:
        capabilities = self.capabilities
        beyond = self._out_of_reach()
        for values in capabilities.incompatible:
            beyond.append(" with ".join(f"{name}={values[name]}" for name in sorted(values)))
        if capabilities.lossy:
            beyond.append(f"seeded requests, as it is lossy: {capabilities.lossy}")
        speculates = capabilities.features["drafts"] != [0]
        required = ["an accepted draft", "a rejected draft"] if speculates else []
        return Coverage(required, notes=[Note("out of reach", text) for text in beyond])

    def _out_of_reach(self) -> list[str]:
        return [f"{name}: {why}" for name, why in self.capabilities.unsupported.items()]

    def judge(self, scenario: DecodingScenario) -> Judgement:
        judgement = self._play(scenario)
        # Rounding can move a seeded draw across the edge between two tokens. That needs one seed
        # in thousands, and a bug does not, so the finding must come again under another seed.
        if judgement.findings and any(r.params.temperature for r in scenario.requests):
            retries = (self._play(_reseeded(scenario, n + 1)) for n in range(_SEED_RETRIES))
            if not any(retry.findings for retry in retries):
                judgement.findings = []
        judgement.cut_short = bool(judgement.findings)  # nothing is judged after the first
        return judgement

    def _play(self, scenario: DecodingScenario) -> Judgement:
        settings, judgement = scenario.settings, Judgement()
        try:
            expected = {n: self._expectations.of(r, settings) for n, r in scenario.named().items()}
            requests = {n: replace(e.request, params=e.params) for n, e in expected.items()}
            served = serve(
                self._driver, settings, requests, {n: e.script for n, e in expected.items()}
            )
            _note_reach(served, judgement)
            for number, step in enumerate(served.steps):
                _check_slots(number, step)
            self._check_requests(served, expected, settings)
            if served.held_blocks:
                message = "Every request has ended, and some 'kv_blocks' are not free."
                raise BreachError("leaked-blocks", "kv_blocks", message, 0, served.held_blocks)
        except BreachError as breach:
            judgement.findings.append(pictured(breach, served, expected, self._driver))
        except StalledError as error:
            judgement.findings.append(error.finding("decoding"))
        return judgement

    def _check_requests(
        self, served: Served, expected: dict[str, Expected], settings: Settings
    ) -> None:
        """Tokens first, as wrong tokens make everything else wrong too."""
        driver, outputs = self._driver, served.outputs
        every = [request_step for step in served.steps for request_step in step.request_steps]
        steps_of = {
            name: [request_step for request_step in every if request_step.request == name]
            for name in outputs
        }
        short = bool(settings.chunk or settings.preemption or settings.max_len)
        trims, agreed = driver.capabilities.trims_drafts and short, []
        for name, output in outputs.items():
            firm = len(output.tokens)
            if trims and expected[name].params.temperature:
                firm = fixed_by_seed(steps_of[name], settings.drafts)
            start = replace(output, tokens=output.tokens[:firm])
            if check_tokens(name, start, expected[name], driver) and start == output:
                agreed.append(name)
        for name, output in outputs.items():
            check_end(
                name,
                output,
                expected[name],
                driver.capabilities.eos_token_ids,
                name in served.aborted,
            )
        for name in agreed:
            output, params = outputs[name], expected[name].params
            wanted = expected[name].alone.logprobs[: len(output.tokens)]
            if [entry.token for entry in wanted] != output.tokens:
                message = f"Even alone, request {name}'s 'logprobs' are not for its tokens."
                got = [entry.token for entry in wanted]
                raise BreachError("wrong-logprob", "logprobs", message, output.tokens, got)
            asked = wanted if params.logprobs is not None else []
            check_logprobs(
                name,
                "logprobs",
                output.logprobs,
                asked,
                params.logprobs or 0,
                driver.capabilities.tolerance,
            )
            request_steps = steps_of[name]
            check_acceptance(name, request_steps, output, expected[name], settings.drafts, trims)
            if not (settings.drafts and output.tokens):
                continue
            asked = []
            if isinstance(driver, DraftOracle):
                clean = CleanDrafts(driver, settings, expected[name], output.tokens)
                if not params.temperature:
                    clean.check(name, request_steps)
                if params.draft_logprobs is not None:
                    asked = clean.logprobs()
            else:
                self._prefilled.check(name, request_steps, expected[name], settings)
                if params.draft_logprobs is not None:
                    asked = self._expectations.draft_logprobs(expected[name], settings)
                    asked = asked[: len(output.tokens)]
            top = params.draft_logprobs or 0
            check_logprobs(
                name,
                "draft_logprobs",
                output.draft_logprobs,
                asked,
                top,
                driver.capabilities.tolerance,
            )


def _note_reach(served: Served, judgement: Judgement) -> None:
    outputs = served.outputs.values()
    judgement.mix = served.effective_features | {
        "logprobs": int(any(output.logprobs for output in outputs)),
        "draft_logprobs": int(any(output.draft_logprobs for output in outputs)),
    }
    judgement.judged += ["an accepted draft"] * any(output.accepted for output in outputs)
    judgement.judged += ["a rejected draft"] * any(o.accepted < o.drafted for o in outputs)


def _check_slots(number: int, step: Step) -> None:
    """No two live tokens share a KV slot. Requests may share those of a prefix, to read."""
    for group, slots in enumerate(step.slots):
        owners = {slot: name for name, held in slots.held.items() for slot in held}
        for name, written in slots.written.items():
            for slot in written:
                if slot in owners:
                    message = (
                        f"In step {number}, request {name}'s 'slot_mapping' for group {group} has "
                        f"slot {slot}, where a live token of request {owners[slot]} is."
                    )
                    raise BreachError(
                        "shared-slot", "slot_mapping", message, "a free slot", written
                    )
                owners[slot] = name


def _reseeded(scenario: DecodingScenario, shift: int) -> DecodingScenario:
    requests = [
        replace(r, params=replace(r.params, seed=(r.params.seed or 0) + 1000 * shift))
        for r in scenario.requests
    ]
    return replace(scenario, requests=tuple(requests))
