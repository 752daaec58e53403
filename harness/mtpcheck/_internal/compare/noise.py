"""How far an engine's logprobs move when only the order of its arithmetic changes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mtpcheck._internal.compare.side import TOP, Answer, Side
from mtpcheck._internal.results.outputs import Logprob
from mtpcheck._internal.scenarios.capabilities import EXACT_TOLERANCE
from mtpcheck._internal.scenarios.decoding import Request

_SAFETY = 4  # times the 99th percentile
_LEAST_OF_CEILING = 0.2  # an engine may agree with itself to the bit, and still round to 16 bits


@dataclass(frozen=True)
class Noise:
    measured: float
    #: Up to here a difference is rounding.
    usual: float
    #: Up to here it may be rounding that sent a token to another expert.
    ceiling: float

    @property
    def exact(self) -> bool:
        return self.ceiling <= EXACT_TOLERANCE

    def with_other(self, other: "Noise") -> "Noise":
        return Noise(*map(max, vars(self).values(), vars(other).values()))


def measure_noise(side: Side, requests: Sequence[Request], answers: Sequence[Answer]) -> Noise:
    """The first half of some outputs goes into their prompts, and the rest is computed again.

    That changes the batch, and turns decoded positions into prefilled ones. A bug may inflate
    what is measured, so the dtype's ceiling bounds it.
    """
    ceiling = max(side.tolerance, EXACT_TOLERANCE)
    pairs = list(zip(requests, answers, strict=True))[: 4 if ceiling <= EXACT_TOLERANCE else 24]
    halves = [
        (r, a.output, min(len(a.output.tokens), r.max_tokens) // 2)
        for r, a in pairs
        if a.output.logprobs
    ]
    again = side.generate(
        [
            replace(r, prompt=(*r.prompt, *out.tokens[:half]), max_tokens=r.max_tokens - half)
            for r, out, half in halves
        ]
    )
    moves = [0.0]
    for (_, first, half), second in zip(halves, again, strict=True):
        for mine, theirs in zip(first.logprobs[half:], second.output.logprobs, strict=False):
            moves.append(distance(mine, theirs))
            if mine.token != theirs.token:
                break
    measured = float(np.quantile(np.minimum(moves, 1e3), 0.99))
    least = ceiling if ceiling <= EXACT_TOLERANCE else _LEAST_OF_CEILING * ceiling
    return Noise(measured, min(max(_SAFETY * measured, least), ceiling), ceiling)


def distance(mine: Logprob, theirs: Logprob) -> float:
    """The largest difference among the likeliest logprobs. NaN is infinitely far."""
    pairs = [(mine.logprob, theirs.logprob)] * (mine.token == theirs.token)
    whole = len(mine.top_logprobs) >= TOP <= len(theirs.top_logprobs)
    if whole:
        pairs += zip(mine.top_logprobs, theirs.top_logprobs, strict=False)
    # A server that names tokens by their text may merge two, and none of those can be matched.
    if min((*mine.top_tokens, *theirs.top_tokens), default=0) >= 0:
        if not whole:
            return np.inf
        for one, other in ((mine, theirs), (theirs, mine)):
            known = dict(zip(other.top_tokens, other.top_logprobs, strict=True))
            for token, value in zip(one.top_tokens, one.top_logprobs, strict=True):
                pairs.append((value, known.get(token, min(value, *other.top_logprobs))))
    gaps = [0.0 if a == b else abs(a - b) for a, b in pairs]
    return float(np.nan_to_num(np.max([0.0, *gaps]), nan=np.inf, posinf=np.inf))
