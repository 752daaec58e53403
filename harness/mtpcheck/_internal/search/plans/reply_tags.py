"""Scenarios for an engine that makes a reply begin with a tag once it has closed reasoning."""

from collections.abc import Iterator
from dataclasses import replace

from mtpcheck._internal.scenarios.capabilities import DecodingCapabilities
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings
from mtpcheck._internal.scenarios.request_options import RequestOptions
from mtpcheck._internal.search.plans.prompts import make_prompt


def reply_tag_scenarios(
    capabilities: DecodingCapabilities, strength: int, seed: int
) -> Iterator[DecodingScenario]:
    """Close the reasoning at the first token and later, with right drafts and with wrong ones.

    At full strength, a late request also takes over the row of one that has had its tag.
    """
    if "reply_tag" not in capabilities.variants:
        return
    settings = Settings(2, block_size=capabilities.block_size, reply_tag=True)
    prompt = make_prompt(capabilities, seed, 3)
    requests = [
        Request(prompt, 11, accept=accept, options=RequestOptions(thinking_budget=budget))
        for budget, accept in ((1, (2,)), (3, (2,)), (3, (0,)))
    ]
    yield DecodingScenario(settings, tuple(requests))
    if strength > 2:
        yield DecodingScenario(settings, (requests[0], replace(requests[0], arrival=16)))
