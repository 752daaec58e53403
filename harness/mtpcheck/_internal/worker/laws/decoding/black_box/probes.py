"""Sends a few fixed requests, to see whether the engine heeds its prompts and seeds at all.

An engine that does not would pass every comparison with itself. A strange model might behave the
same way, so what the probes see withholds a pass, and is no finding.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from random import Random

from mtpcheck._internal.results.outputs import Output
from mtpcheck._internal.scenarios.capabilities import DecodingCapabilities
from mtpcheck._internal.scenarios.decoding import Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.laws.decoding.expected import NUM_TOP_LOGPROBS, Solo, SoloRuns

_PROMPTS = 8
_LENGTH = 12
#: An output needs this many tokens to hold a round of drafts.
_SHORTEST_USEFUL_OUTPUT = 4
#: Equal samples from several seeds are put down to chance unless they are less likely than this.
_SMALLEST_CHANCE = 1e-6
#: With a wider tolerance, nearly any token counts as a near tie.
_WIDEST_TOLERANCE = 2.0


class Probes:
    def __init__(self, solo_runs: SoloRuns, capabilities: DecodingCapabilities) -> None:
        self._solo_runs, self._capabilities = solo_runs, capabilities
        random, vocabulary = Random(0), range(3, capabilities.vocab_size)
        self._prompts = [tuple(random.choices(vocabulary, k=2 + n)) for n in range(_PROMPTS)]

    @property
    def ordinary_tokens(self) -> set[int]:
        """The tokens that were seen in the middle of an output, and so are not end tokens."""
        return {token for output in self._greedy for token in output.tokens[:-1]}

    @cached_property
    def doubts(self) -> list[str]:
        return [*self._greedy_doubts(), *self._sampling_doubts()]

    @cached_property
    def _greedy(self) -> list[Output]:
        return [self._run(prompt, _LENGTH) for prompt in self._prompts]

    def _greedy_doubts(self) -> Iterator[str]:
        if (tolerance := self._capabilities.tolerance) > _WIDEST_TOLERANCE:
            yield f"a tolerance of {tolerance:g} lets any output pass; 16 bits need 0.5"
        longest = max(len(output.tokens) for output in self._greedy)
        if longest < _SHORTEST_USEFUL_OUTPUT:
            yield (
                f"the engine stops early: asked for {_LENGTH} tokens after each of {_PROMPTS} "
                f"prompts, it gave at most {longest}"
            )
        elif len({tuple(output.tokens) for output in self._greedy}) == 1:
            yield f"the engine ignores its prompt: {_PROMPTS} prompts got the same tokens"
        entries = [entry for output in self._greedy for entry in output.logprobs]
        has_rivals = any(entry.top_tokens[1:] for entry in entries)
        if not has_rivals and any(entry.logprob < math.log(0.5) for entry in entries):
            yield "the engine gives no top logprobs, so nothing shows that its tokens are the best"

    def _sampling_doubts(self) -> Iterator[str]:
        if "temperature" in self._capabilities.unsupported:
            return
        first, *others = (self._run(self._prompts[0], _LENGTH, seed) for seed in range(1, 5))
        log_chance = len(others) * sum(entry.logprob for entry in first.logprobs)
        are_equal = all(other.tokens == first.tokens for other in others)
        if are_equal and log_chance < math.log(_SMALLEST_CHANCE):
            yield "the engine ignores the seed or the temperature: 4 seeds sampled the same tokens"
        if self._capabilities.seed_fixes_tokens:
            return  # The scenarios have seeded requests.
        # Rounding seldom changes a first token, and lossy verification never does. The two lengths
        # keep the second run from being answered by the cache.
        changed = sum(
            self._run(prompt, 1, seed).tokens[:1] != self._run(prompt, 2, seed).tokens[:1]
            for seed, prompt in enumerate(self._prompts, 1)
        )
        if 2 * changed >= _PROMPTS:
            yield "the engine ignores the seed: the same seed often sampled another first token"

    def _run(self, prompt: tuple[int, ...], length: int, seed: int | None = None) -> Output:
        params = Params(temperature=float(seed is not None), seed=seed, logprobs=NUM_TOP_LOGPROBS)
        return self._solo_runs.run(Solo(Settings(), prompt, length, params)).output
