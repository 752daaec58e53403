"""Gets clean drafts from the engine itself, for a driver that is not a `DraftOracle`.

A new engine is given a request's tokens so far as a prompt, and its first drafts must be those that
the request got.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from mtpcheck._internal.results.outputs import RequestStep
from mtpcheck._internal.scenarios.decoding import Settings
from mtpcheck._internal.scenarios.params import Bias, Params
from mtpcheck._internal.worker.engine_starts import starting_engine
from mtpcheck._internal.worker.engines.generation import DecodingDriver
from mtpcheck._internal.worker.laws.decoding.drafts.proposal import Proposal
from mtpcheck._internal.worker.shared_cache import SharedCache

_Tokens = tuple[int, ...]
#: How many prompts one new engine prefills together.
_BATCH_SIZE = Settings().max_seqs
#: The most steps that an engine may take from a prompt to its first drafts.
_MAX_STEPS_PER_PROMPT = 4


def _forcing(token: int) -> Params:
    return Params(logit_bias=(Bias(token, 100.0),))


class Prefills:
    def __init__(self, driver: DecodingDriver, cache: SharedCache) -> None:
        self._driver, self._cache = driver, cache

    def clean_steps(
        self, prompt: _Tokens, proposals: Sequence[Proposal], settings: Settings, force: bool
    ) -> dict[_Tokens, RequestStep]:
        """Return a new engine's first step with drafts, by the output tokens that they follow.

        The new engine picks the last of those tokens greedily, so it may not be the request's.
        With `force`, a logit bias makes it pick the request's.
        """
        prompts = [
            (prompt + proposal.tokens[:-1], _forcing(proposal.tokens[-1]) if force else Params())
            for proposal in proposals
        ]
        steps: list[RequestStep | None] = []
        # Whole batches are cached, so that a prompt's neighbours never depend on earlier scenarios.
        for start in range(0, len(prompts), _BATCH_SIZE):
            steps += self._first_steps(settings, prompts[start : start + _BATCH_SIZE])
        return {
            (*proposal.tokens[:-1], *step.new_tokens): step
            for proposal, step in zip(proposals, steps, strict=True)
            if step
        }

    def drafts_greedily(self, settings: Settings) -> bool:
        """Say whether a request that samples gets the same drafts under every seed."""
        hot = replace(_forcing(3), temperature=2.0)
        prompts = [((3,), replace(hot, seed=seed)) for seed in range(_BATCH_SIZE)]
        first, *others = (step and step.proposed for step in self._first_steps(settings, prompts))
        return bool(first) and all(drafts == first for drafts in others)

    def _first_steps(
        self, settings: Settings, prompts: Sequence[tuple[_Tokens, Params]]
    ) -> list[RequestStep | None]:
        key = ("prefill", settings, prompts)
        return self._cache.get(key, partial(self._prefill, settings, prompts))

    def _prefill(
        self, settings: Settings, prompts: Sequence[tuple[_Tokens, Params]]
    ) -> list[RequestStep | None]:
        """Run the prompts on a new engine, and return the first step with drafts for each."""
        length = 2 * (settings.drafts + 1)
        longest = max(len(prompt) for prompt, _ in prompts) + length
        names, first_steps = [str(number) for number in range(len(prompts))], {}
        with starting_engine():  # A session may build its engine for the first request.
            session = self._driver.start(settings, longest)
            for name, (prompt, params) in zip(names, prompts, strict=True):
                session.add(name, prompt, length, params, [])
        for _ in range(_MAX_STEPS_PER_PROMPT * len(prompts)):
            if not session.busy():
                break
            for step in session.step().request_steps:
                if step.proposed and step.request not in first_steps:
                    tokens = session.output(step.request).tokens
                    first_steps[step.request] = replace(step, new_tokens=tokens)
                    if "abort_after" not in self._driver.capabilities.unsupported:
                        session.abort(step.request)  # This only saves time.
        return [first_steps.get(name) for name in names]
