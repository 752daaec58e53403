"""Scenarios for models with recurrent layers, whose state must be that of the accepted tokens."""

from collections.abc import Iterator
from dataclasses import replace

from mtpcheck._internal.scenarios.capabilities import DecodingCapabilities
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.search.plans.prompts import make_prompt

_DRAFTS = 3


def recurrent_state_scenarios(
    capabilities: DecodingCapabilities, seed: int
) -> Iterator[DecodingScenario]:
    """Yield scenarios in which the prefix cache copies states while drafts are accepted.

    With the prefix cache, a state moves at every block boundary. So requests reach a boundary
    from each offset with accepted drafts. They also end with accepted drafts, and a request that
    finds a cached state then takes over one of their rows.
    """
    block = capabilities.block_size
    length = 3 * block + 2
    text = make_prompt(capabilities, seed, length, shared=length)
    cached = Request(text, 1 + (1 + _DRAFTS), Params(logprobs=1), accept=(_DRAFTS,))
    crossing = [
        replace(cached, prompt=text[: block - before], max_tokens=13, accept=(_DRAFTS, 1, 2))
        for before in (1, 2, 4, 6)
    ]
    plain = Settings(_DRAFTS, prefix_cache=True, chunk=block, block_size=block)
    yield DecodingScenario(plain, (cached, replace(cached, arrival=8)))
    yield DecodingScenario(replace(plain, chunk=0), tuple(crossing))
    optimised = replace(plain, async_scheduling=True, graph_padding=True, preemption=True)
    yield DecodingScenario(optimised, tuple(crossing))
