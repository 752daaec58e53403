"""Scenarios in which an engine updates its weights between waves of requests."""

from collections.abc import Iterator

from mtpcheck._internal.scenarios.capabilities import DecodingCapabilities
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings
from mtpcheck._internal.search.plans.prompts import make_prompt

#: By this step the first wave has ended.
_SECOND_WAVE = 7


def weight_update_scenarios(
    capabilities: DecodingCapabilities, seed: int
) -> Iterator[DecodingScenario]:
    """Yield a scenario for each way to update, in turn plain and with the engine's optimisations.

    The second wave is larger than the first, so it needs rows that no step has used yet. It repeats
    the first prompt, whose cached blocks the update has emptied.
    """
    block = capabilities.block_size
    repeated = make_prompt(capabilities, seed, block + 2, block + 2)
    second_wave = (make_prompt(capabilities, seed + 1, 2), make_prompt(capabilities, seed + 2, 3))
    requests = (
        Request(repeated, 3),
        *(Request(prompt, 7, arrival=_SECOND_WAVE) for prompt in (*second_wave, repeated)),
    )
    for number, way in enumerate(capabilities.variants.get("weight_update", ())):
        optimised = bool(number % 2)
        settings = Settings(
            drafts=2,
            async_scheduling=optimised,
            graph_padding=optimised,
            prefix_cache=optimised,
            block_size=block,
            weight_update=way,
        )
        yield DecodingScenario(settings, requests)
