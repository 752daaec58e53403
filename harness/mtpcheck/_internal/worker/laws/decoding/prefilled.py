"""Clean drafts from the engine itself: those of a new engine with the tokens so far as prompt."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from mtpcheck._internal.results.outputs import RequestStep
from mtpcheck._internal.scenarios.decoding import Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines.generation import DecodingDriver
from mtpcheck._internal.worker.laws.decoding.drafts import wrong_draft, wrong_lead
from mtpcheck._internal.worker.laws.decoding.expected import Expected
from mtpcheck._internal.worker.laws.decoding.outputs import adjusts
from mtpcheck._internal.worker.shared_cache import SharedCache

_Tokens = tuple[int, ...]
_AT_ONCE = Settings().max_seqs
_MOST_STEPS = 4  # from a prompt to its first drafts

_NOISE_OF_A_LEAD = 5  # in tolerances: it is the difference of two logits, from two runs


class Prefilled:
    def __init__(self, driver: DecodingDriver, cache: SharedCache) -> None:
        self._driver, self._cache = driver, cache

    def check(
        self,
        name: str,
        request_steps: Sequence[RequestStep],
        expected: Expected,
        settings: Settings,
    ) -> None:
        """A prompt is not penalised as output is, so only plain greedy requests are judged."""
        if expected.params.temperature or expected.script or adjusts(expected.params):
            return
        plain = Settings(drafts=settings.drafts, mtp_layers=settings.mtp_layers)
        prompt, tokens, proposals = expected.request.prompt, list[int](), []
        for request_step in request_steps:
            tokens += request_step.new_tokens
            # Where a stop cut the step short, its drafts follow tokens that were never sent.
            whole = (
                len(request_step.new_tokens) > request_step.accepted or not request_step.verified
            )
            if (
                request_step.proposed
                and whole
                and not request_step.filler
                and 0 < len(tokens) < expected.limit
            ):
                proposals.append(((*prompt, *tokens[:-1]), tokens[-1], request_step))
        prompts, known = [before for before, _, _ in proposals], dict[_Tokens, RequestStep]()
        # Whole batches are cached, so that a prompt's neighbours never depend on earlier scenarios.
        for start in range(0, len(prompts), _AT_ONCE):
            batch = prompts[start : start + _AT_ONCE]
            known |= self._cache.get(
                ("prefill", plain, batch), partial(self._prefill, plain, batch)
            )
        for before, last, request_step in proposals:
            clean, done = known.get(before), len(before) + 1 - len(prompt)
            if clean is None or clean.new_tokens != [last]:
                continue  # a near tie in the target
            drafts = request_step.proposed
            usable = drafts[: expected.limit - done]  # a draft past the end is never used
            for place, (got, wanted) in enumerate(zip(usable, clean.proposed, strict=False)):
                if (
                    clean.logit_margins
                    and clean.logit_margins[place] < self._driver.capabilities.tolerance
                ):
                    break
                if got != wanted:
                    raise wrong_draft(name, done, clean.proposed[: place + 1], drafts[: place + 1])
                # A wrong state moves the drafter's logits long before it changes a draft.
                logit_margins = [
                    side.logit_margins[place]
                    for side in (clean, request_step)
                    if side.logit_margins
                ]
                moved = (
                    max(logit_margins) - min(logit_margins)
                    if logit_margins and self._driver.capabilities.stable_logit_margins
                    else 0
                )
                if moved > _NOISE_OF_A_LEAD * self._driver.capabilities.tolerance:
                    raise wrong_lead(name, done, drafts[: place + 1], *logit_margins)

    def _prefill(
        self, settings: Settings, prompts: Sequence[_Tokens]
    ) -> dict[_Tokens, RequestStep]:
        length = 2 * (settings.drafts + 1)
        server = self._driver.start(settings, max(map(len, prompts)) + length)
        first_steps = {}
        waiting = {str(number): prompt for number, prompt in enumerate(prompts)}
        for name, prompt in waiting.items():
            server.add(name, prompt, length, Params(), [])
        for _ in range(_MOST_STEPS * len(prompts)):
            if not server.busy():
                break
            for request_step in server.step().request_steps:
                if request_step.proposed and request_step.request in waiting:
                    tokens = server.output(request_step.request).tokens
                    first = replace(request_step, new_tokens=tokens)
                    first_steps[waiting.pop(request_step.request)] = first
                    server.abort(request_step.request)
        return first_steps
