"""Measures how far an engine's logprobs move when only the order of its arithmetic changes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mtpcheck._internal.compare.generation import TOP_LOGPROBS, Generation, TokenGenerator
from mtpcheck._internal.results.outputs import Logprob
from mtpcheck._internal.results.top_logprobs import have_whole_tops
from mtpcheck._internal.scenarios.capabilities import EXACT_TOLERANCE
from mtpcheck._internal.scenarios.decoding import Request
from mtpcheck._internal.scenarios.precision import usual_noise_limit

#: A difference counts as rounding up to this multiple of the measured noise.
_SAFETY_FACTOR = 4
#: A difference also counts as rounding up to this fraction of the ceiling. An engine can repeat its
#: own results exactly, and so measure no noise, although it rounds to 16 bits.
_MIN_SHARE_OF_CEILING = 0.2


@dataclass(frozen=True)
class Noise:
    """The sizes of logprob differences that need no bug to explain them."""

    #: The 99th percentile of the differences between two runs of the same engine.
    measured: float
    #: Up to this size, a difference is rounding.
    rounding: float
    #: Up to this size, a difference may come from rounding that routed a token to another expert.
    ceiling: float

    @property
    def exact(self) -> bool:
        return self.ceiling <= EXACT_TOLERANCE

    @property
    def is_excessive(self) -> bool:
        """Whether an engine disagrees with itself by more than its precision explains."""
        return self.measured > usual_noise_limit(self.ceiling)

    def combined_with(self, other: "Noise") -> "Noise":
        """Return the noise of a comparison of two engines, which is that of the noisier one."""
        return Noise(
            max(self.measured, other.measured),
            max(self.rounding, other.rounding),
            max(self.ceiling, other.ceiling),
        )


def measure_noise(
    engine: TokenGenerator, requests: Sequence[Request], generations: Sequence[Generation]
) -> Noise:
    """Move the first half of some outputs into their prompts, and generate the rest again.

    That changes the batch, and turns decoded positions into prefilled ones. A bug may inflate the
    measured noise, so a limit that is fixed for the dtype caps what is put down to rounding.
    """
    ceiling = max(engine.tolerance, EXACT_TOLERANCE)
    is_exact = ceiling <= EXACT_TOLERANCE
    sample = list(zip(requests, generations, strict=True))[: 4 if is_exact else 24]
    reruns, second_halves = [], []
    for request, generation in sample:
        output = generation.output
        if output.logprobs:
            half = min(len(output.tokens), request.max_tokens) // 2
            prompt = (*request.prompt, *output.tokens[:half])
            reruns.append(replace(request, prompt=prompt, max_tokens=request.max_tokens - half))
            second_halves.append(output.logprobs[half:])
    distances = [0.0]
    for second_half, rerun in zip(second_halves, engine.generate(reruns), strict=True):
        for before, after in zip(second_half, rerun.output.logprobs, strict=False):
            distances.append(logprob_distance(before, after))
            if before.token != after.token:
                break
    measured = float(np.quantile(np.minimum(distances, 1e3), 0.99))
    floor = ceiling if is_exact else _MIN_SHARE_OF_CEILING * ceiling
    rounding = min(max(_SAFETY_FACTOR * measured, floor), usual_noise_limit(ceiling))
    return Noise(measured, rounding, ceiling)


def logprob_distance(first: Logprob, second: Logprob) -> float:
    """Return the largest difference between two positions' top logprobs. NaN counts as infinite."""
    pairs = [(first.logprob, second.logprob)] if first.token == second.token else []
    is_whole = have_whole_tops(first, second)
    is_complete = min(len(first.top_logprobs), len(second.top_logprobs)) >= TOP_LOGPROBS
    if is_complete and is_whole:
        pairs += zip(first.top_logprobs, second.top_logprobs, strict=False)
    # A server that names tokens by their text gives them negative ids. Such tokens cannot be
    # matched by id, and their list may be short because two tokens have the same text.
    if is_whole and min((*first.top_tokens, *second.top_tokens), default=0) >= 0:
        if not is_complete:
            return np.inf
        for entry, other in ((first, second), (second, first)):
            other_by_token = dict(zip(other.top_tokens, other.top_logprobs, strict=True))
            for token, value in zip(entry.top_tokens, entry.top_logprobs, strict=True):
                # A token that the other list lacks is no likelier there than that list's last.
                pairs.append((value, other_by_token.get(token, min(value, *other.top_logprobs))))
    gaps = [0.0 if a == b else abs(a - b) for a, b in pairs]
    return float(np.nan_to_num(np.max([0.0, *gaps]), nan=np.inf, posinf=np.inf))
