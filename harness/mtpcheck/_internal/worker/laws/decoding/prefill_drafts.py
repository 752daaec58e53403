"""Checks the drafts of an engine whose driver is not a `DraftOracle`.

The clean drafts come from the engine itself: a new engine is given a request's tokens so far as a
prompt, and its first drafts must be those that the request got.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from mtpcheck._internal.results.outputs import RequestStep
from mtpcheck._internal.scenarios.decoding import Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines.generation import DecodingDriver
from mtpcheck._internal.worker.laws.decoding.drafts import wrong_draft, wrong_logit_margin
from mtpcheck._internal.worker.laws.decoding.expected import ExpectedOutput
from mtpcheck._internal.worker.laws.decoding.outputs import adjusts_logits
from mtpcheck._internal.worker.shared_cache import SharedCache

_Tokens = tuple[int, ...]
#: How many prompts one new engine prefills together.
_BATCH_SIZE = Settings().max_seqs
#: The most steps that an engine may take from a prompt to its first drafts.
_MAX_STEPS_PER_PROMPT = 4
#: How far a logit margin may move, in multiples of the tolerance. A margin is the difference of two
#: logits, and the margins of two runs are compared, so it has more noise than one logprob.
_MARGIN_TOLERANCES = 5


class _Proposal(NamedTuple):
    """A step that proposed drafts, with the tokens that the request had by then."""

    #: The prompt and the output, without the last token.
    prefix: _Tokens
    last_token: int
    step: RequestStep


class PrefillDraftChecker:
    def __init__(self, driver: DecodingDriver, cache: SharedCache) -> None:
        self._driver, self._cache = driver, cache

    def check(
        self, name: str, steps: Sequence[RequestStep], expected: ExpectedOutput, settings: Settings
    ) -> None:
        """Check the drafts that each step proposed.

        Penalties treat a prompt differently from output, so only plain greedy requests are checked.
        """
        if expected.params.temperature or expected.script or adjusts_logits(expected.params):
            return
        plain = Settings(drafts=settings.drafts, mtp_layers=settings.mtp_layers)
        proposals = _proposals(steps, expected)
        prompts = [proposal.prefix for proposal in proposals]
        clean_steps: dict[_Tokens, RequestStep] = {}
        # Whole batches are cached, so that a prompt's neighbours never depend on earlier scenarios.
        for start in range(0, len(prompts), _BATCH_SIZE):
            batch = prompts[start : start + _BATCH_SIZE]
            clean_steps |= self._cache.get(
                ("prefill", plain, batch), partial(self._prefill, plain, batch)
            )
        for proposal in proposals:
            clean = clean_steps.get(proposal.prefix)
            if clean is None or clean.new_tokens != [proposal.last_token]:
                continue  # The target chose another token at a near tie.
            generated = len(proposal.prefix) + 1 - len(expected.request.prompt)
            self._compare(name, generated, expected.limit, proposal.step, clean)

    def _compare(
        self, name: str, generated: int, limit: int, step: RequestStep, clean: RequestStep
    ) -> None:
        """Compare a step's drafts with the clean ones, up to the drafter's first near tie."""
        capabilities, drafts = self._driver.capabilities, step.proposed
        usable = drafts[: limit - generated]  # A draft past the request's limit is never used.
        for place, (got, wanted) in enumerate(zip(usable, clean.proposed, strict=False)):
            if clean.logit_margins and clean.logit_margins[place] < capabilities.tolerance:
                break
            if got != wanted:
                raise wrong_draft(name, generated, clean.proposed[: place + 1], drafts[: place + 1])
            # A wrong state moves the drafter's logits long before it changes a draft.
            margins = [side.logit_margins[place] for side in (clean, step) if side.logit_margins]
            if not (margins and capabilities.stable_logit_margins):
                continue
            if max(margins) - min(margins) > _MARGIN_TOLERANCES * capabilities.tolerance:
                raise wrong_logit_margin(name, generated, drafts[: place + 1], *margins)

    def _prefill(
        self, settings: Settings, prompts: Sequence[_Tokens]
    ) -> dict[_Tokens, RequestStep]:
        """Run the prompts on a new engine, and return the first step with drafts for each."""
        length = 2 * (settings.drafts + 1)
        session = self._driver.start(settings, max(map(len, prompts)) + length)
        first_steps = {}
        waiting = {str(number): prompt for number, prompt in enumerate(prompts)}
        for name, prompt in waiting.items():
            session.add(name, prompt, length, Params(), [])
        for _ in range(_MAX_STEPS_PER_PROMPT * len(prompts)):
            if not session.busy():
                break
            for step in session.step().request_steps:
                if step.proposed and step.request in waiting:
                    tokens = session.output(step.request).tokens
                    first = replace(step, new_tokens=tokens)
                    first_steps[waiting.pop(step.request)] = first
                    session.abort(step.request)
        return first_steps


def _proposals(steps: Sequence[RequestStep], expected: ExpectedOutput) -> list[_Proposal]:
    """List the steps whose drafts can be checked."""
    tokens: list[int] = []
    proposals = []
    for step in steps:
        tokens += step.new_tokens
        # If a stop cut the step short, its drafts follow tokens that were never sent.
        complete = len(step.new_tokens) > step.accepted or not step.verified
        if step.proposed and complete and not step.filler and 0 < len(tokens) < expected.limit:
            prefix = (*expected.request.prompt, *tokens[:-1])
            proposals.append(_Proposal(prefix, tokens[-1], step))
    return proposals
