"""A scenario whose later prompts are wholly in the prefix cache."""

from mtpcheck._internal.scenarios.capabilities import DecodingCapabilities
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.search.plans.prompts import make_prompt


def cached_prompt_scenario(capabilities: DecodingCapabilities, seed: int) -> DecodingScenario:
    """Repeat a prompt that ends at a block's edge, and then its first block alone.

    Such a request needs no new block for its prompt, but its first drafts already need one. The
    first repeat arrives while the blocks are still held, and the second when they are free.
    """
    block, params = capabilities.block_size, Params(logprobs=1)
    prompt = make_prompt(capabilities, seed, 2 * block, 2 * block)
    requests = (
        Request(prompt, 7, params),
        Request(prompt, 7, params, arrival=2),
        Request(prompt[:block], 7, params, arrival=12),
    )
    return DecodingScenario(Settings(3, prefix_cache=True, block_size=block), requests)
