"""The sampling parameters that steering can change, for every law that has them."""

from dataclasses import replace
from random import Random

from mtpcheck._internal.scenarios.params import Bias, Params
from mtpcheck._internal.search.patch.knobs.knob import Change

#: Each parameter with its words and its range.
RANGES: dict[str, tuple[str, float, float]] = {
    "temperature": ("temperature temp greedy random sampled", 0.0, 2.0),
    "top_k": ("top k topk", 0, 64),
    "top_p": ("top p topp nucleus", 0.1, 1.0),
    "min_p": ("min p minp", 0.0, 0.9),
    "repetition_penalty": ("repetition penalty penalties", 0.3, 3.0),
    "presence_penalty": ("presence penalty penalties", -2.0, 2.0),
    "frequency_penalty": ("frequency penalty penalties", -2.0, 2.0),
    "logit_bias": ("logit bias biases processor", 0, 5),
    "min_tokens": ("min minimum token dec", 0, 32),
}
#: Below this temperature, rounding errors in the logits would decide which token is sampled.
_LOWEST_TEMPERATURE = 0.05


def with_changed(params: Params, name: str, change: Change, vocab: int, random: Random) -> Params:
    """Change one parameter. For `logit_bias`, the number is that of the biased tokens."""
    if name == "logit_bias":
        tokens = random.sample(range(vocab), change(len(params.logit_bias)))
        biases = tuple(Bias(token, random.choice((-1.0, 1.0, 2.0))) for token in sorted(tokens))
        return replace(params, logit_bias=biases)
    params = replace(params, **{name: change(getattr(params, name))})
    if name in ("top_k", "top_p", "min_p") and not params.temperature:
        params = replace(params, temperature=1.0)  # A greedy request ignores these.
    temperature = params.temperature and max(params.temperature, _LOWEST_TEMPERATURE)
    return replace(params, temperature=temperature, top_k=min(params.top_k, vocab - 1))
