"""Makes the prompts of the `decoding` law's scenarios."""

from random import Random

from mtpcheck._internal.scenarios.capabilities import DecodingCapabilities

MAX_PROMPT_LENGTH = 14


def make_prompt(
    capabilities: DecodingCapabilities, family: int, length: int, shared: int = MAX_PROMPT_LENGTH
) -> tuple[int, ...]:
    """Make a random prompt. Prompts of one `family` have their first `shared` tokens in common."""
    random = Random(family)
    tokens = [random.randrange(3, capabilities.vocab_size - 1) for _ in range(length)]
    return tuple(token + (i >= shared) for i, token in enumerate(tokens))
