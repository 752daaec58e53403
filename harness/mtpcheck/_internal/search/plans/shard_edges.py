"""Plans the `decoding` scenario for the tokens at which ranks divide the vocabulary."""

from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings
from mtpcheck._internal.scenarios.params import Bias, Params

#: Engines may pad the vocabulary to a multiple of this before they divide it.
_PADDINGS = (1, 64)
_MOST_REQUESTS = 8


def shard_edge_scenarios(vocab_size: int, ranks: int) -> list[DecodingScenario]:
    """Put the first and last token of each shard into prompts, and make requests generate them.

    The prompts reach the embedding's rows, and the logprobs those of the head. Random prompts
    seldom have such a token. One rank gets no scenario.
    """
    if ranks == 1:
        return []
    sizes = [-(-vocab_size // padding) * padding for padding in _PADDINGS]
    cuts = {vocab_size, *(size * rank // ranks for size in sizes for rank in range(ranks))}
    edges = sorted({token for cut in cuts for token in (cut - 1, cut) if 0 <= token < vocab_size})
    requests = [
        Request(
            (*edges[place + 1 :], *edges[: place + 1]),
            3,
            Params(logit_bias=(Bias(token, 100.0),), logprobs=1, ignore_eos=True),
        )
        for place, token in enumerate(edges)
    ]
    return [
        DecodingScenario(Settings(drafts=1), tuple(requests[start : start + _MOST_REQUESTS]))
        for start in range(0, len(requests), _MOST_REQUESTS)
    ]
