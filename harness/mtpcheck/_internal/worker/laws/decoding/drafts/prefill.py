"""Gets clean drafts from the engine itself, for a driver that is not a `DraftOracle`.

A new engine is given a request's tokens so far as a prompt, and its first drafts must be those that
the request got.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from mtpcheck._internal.results.outputs import RequestStep
from mtpcheck._internal.scenarios.decoding import Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines.generation import DecodingDriver
from mtpcheck._internal.worker.laws.decoding.drafts.proposal import Proposal
from mtpcheck._internal.worker.shared_cache import SharedCache

_Tokens = tuple[int, ...]
#: How many prompts one new engine prefills together.
_BATCH_SIZE = Settings().max_seqs
#: The most steps that an engine may take from a prompt to its first drafts.
_MAX_STEPS_PER_PROMPT = 4


class Prefills:
    def __init__(self, driver: DecodingDriver, cache: SharedCache) -> None:
        self._driver, self._cache = driver, cache

    def clean_steps(
        self, prompt: _Tokens, proposals: Sequence[Proposal], settings: Settings
    ) -> dict[_Tokens, RequestStep]:
        """Return a new engine's first step with drafts, by the output tokens that they follow.

        The new engine picks the last of those tokens greedily, so it may not be the request's.
        """
        prompts = [prompt + proposal.tokens[:-1] for proposal in proposals]
        steps: dict[_Tokens, RequestStep] = {}
        # Whole batches are cached, so that a prompt's neighbours never depend on earlier scenarios.
        for start in range(0, len(prompts), _BATCH_SIZE):
            batch = prompts[start : start + _BATCH_SIZE]
            steps |= self._cache.get(
                ("prefill", settings, batch), partial(self._prefill, settings, batch)
            )
        return {(*given[len(prompt) :], *step.new_tokens): step for given, step in steps.items()}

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
