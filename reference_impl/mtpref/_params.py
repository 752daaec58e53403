"""How one request is sampled and when it stops."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from operator import index

from mtpref._errors import RequestError

_INT_MAX = 2**63 - 1
# Smallest and largest value of each number. The bounds keep the logits finite in float32.
_RANGES: dict[str, tuple[type, float, float]] = {
    "temperature": (Real, 0, 1e6),
    "top_k": (Integral, -1, _INT_MAX),
    "top_p": (Real, 1e-30, 1),
    "min_p": (Real, 0, 1),
    "repetition_penalty": (Real, 1e-6, 1e6),
    "presence_penalty": (Real, -2, 2),
    "frequency_penalty": (Real, -2, 2),
    "seed": (Integral, 0, 2**64 - 1),
    "max_tokens": (Integral, 1, _INT_MAX),
    "min_tokens": (Integral, 0, _INT_MAX),
    "logprobs": (Integral, 0, _INT_MAX),
    "draft_logprobs": (Integral, 0, _INT_MAX),
}
_OPTIONAL = ("seed", "logprobs", "draft_logprobs")


@dataclass(frozen=True, kw_only=True)
class SamplingParams:
    """Sampling parameters, with vLLM's meanings and applied in vLLM's order."""

    temperature: float = 1.0  # 0 is greedy
    top_k: int = 0  # 0 or -1 keeps every token
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0  # counts the prompt and the output
    presence_penalty: float = 0.0  # counts the output only, as does the next
    frequency_penalty: float = 0.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    seed: int | None = None
    max_tokens: int = 16
    min_tokens: int = 0  # nothing stops the request within this many tokens
    ignore_eos: bool = False
    stop_token_ids: Sequence[int] = ()
    stop_sequences: Sequence[Sequence[int]] = ()
    logprobs: int | None = None  # how many of the likeliest tokens come with each token
    draft_logprobs: int | None = None

    def __post_init__(self) -> None:
        for name, limits in _RANGES.items():
            value = getattr(self, name)
            if value is not None or name not in _OPTIONAL:
                _check_number(name, value, *limits)
        if self.min_tokens > self.max_tokens:
            raise RequestError(
                f"min_tokens ({self.min_tokens}) is above max_tokens ({self.max_tokens})"
            )
        # Copies, so that a caller who reuses a list cannot change a running request.
        try:
            biases = {index(token): bias for token, bias in dict(self.logit_bias).items()}
            stops = tuple(tuple(map(index, stop)) for stop in self.stop_sequences)
            object.__setattr__(self, "logit_bias", biases)
            object.__setattr__(self, "stop_token_ids", tuple(map(index, self.stop_token_ids)))
            object.__setattr__(self, "stop_sequences", stops)
        except (TypeError, ValueError) as error:
            raise RequestError(
                "logit_bias must be keyed by token ids, stop_token_ids a list of token ids "
                f"and stop_sequences a list of such lists: {error}"
            ) from None
        if not all(self.stop_sequences):
            raise RequestError("stop_sequences holds an empty sequence")
        for token, bias in self.logit_bias.items():
            _check_number(f"logit_bias[{token}]", bias, Real, -1e6, 1e6)


def _check_number(name: str, value: float, kind: type, low: float, high: float) -> None:
    if isinstance(value, bool) or not isinstance(value, kind) or not low <= value <= high:
        noun = "an integer" if kind is Integral else "a number"
        limits = f"of at least {low}" if high == _INT_MAX else f"from {low} to {high}"
        raise RequestError(f"{name} must be {noun} {limits}, not {value!r}")
