"""Scenarios for engines that look drafts up in a request's own tokens, as n-gram drafting does."""

from collections.abc import Iterator
from dataclasses import replace
from random import Random

from mtpcheck._internal.scenarios.capabilities import DecodingCapabilities
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings
from mtpcheck._internal.scenarios.params import Params

_LONGEST_PROMPT = 256


def lookup_scenarios(capabilities: DecodingCapabilities, seed: int) -> Iterator[DecodingScenario]:
    """Yield scenarios in which most steps find a match, which random text seldom has.

    A prompt holds each token of a tiny vocabulary once. The late request takes over the row of the
    first, and the short one runs beside them with no drafts.
    """
    random, tokens = Random(seed), range(3, capabilities.vocab_size - 1)
    length = min(len(tokens), _LONGEST_PROMPT)
    first, second, late = (tuple(random.sample(tokens, length)) for _ in range(3))
    requests = (
        Request(first, 4),
        Request(second, 12, accept=(3, 0, 1)),
        Request(first[:2], 8),
        Request(late[: length * 3 // 4], 8, arrival=5),
    )
    whole = Settings(3, block_size=capabilities.block_size)
    in_chunks = replace(whole, chunk=length // 2, reorder=True)
    yield from (DecodingScenario(settings, requests) for settings in (whole, in_chunks))
    # A lookup must leave ended rows alone. The late request takes over their KV blocks.
    ending = [Request(first[count : count + 1], count) for count in (1, 2, 3)]
    successor = Request(late[: 4 * capabilities.block_size], 5, Params(logprobs=1), arrival=3)
    yield DecodingScenario(replace(whole, drafts=1), (*ending, successor))
