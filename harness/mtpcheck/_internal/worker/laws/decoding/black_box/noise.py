"""Holds the logprob differences that are within an engine's tolerance to the usual noise.

A 16-bit tolerance allows for the rare token that is routed to another expert. It does not allow
for a request whose logprobs are that far off again and again.
"""

from collections.abc import Iterator, Sequence

from mtpcheck._internal.results.outputs import Logprob
from mtpcheck._internal.results.top_logprobs import have_whole_tops
from mtpcheck._internal.scenarios.precision import SYSTEMATIC_SHARE, usual_noise_limit
from mtpcheck._internal.worker.laws.decoding.violation import OutputLocation, Violation
from mtpcheck._internal.worker.trace import TRACE

#: Fewer outliers than this in one request are never a finding.
_MIN_OUTLIERS = 3


def distance(first: Logprob, second: Logprob) -> float:
    """Return the largest difference between the logprobs of equal rank, or of the same token."""
    pairs: list[tuple[float, float]] = []
    if have_whole_tops(first, second):
        pairs += zip(first.top_logprobs, second.top_logprobs, strict=False)
    if first.token == second.token:
        pairs.append((first.logprob, second.logprob))
    return max((abs(one - other) for one, other in pairs if one != other), default=0.0)


def check_noise(
    name: str, entries: Sequence[Logprob], wanted: Sequence[Logprob], tolerance: float, other: str
) -> Iterator[Violation]:
    """Report outliers that are systematic, and withhold the pass if they are too many for chance.

    `other` names the run that `wanted` comes from.
    """
    limit = usual_noise_limit(tolerance)
    distances = [distance(*pair) for pair in zip(entries, wanted, strict=False)]
    outliers = [index for index, size in enumerate(distances) if limit < size < tolerance]
    if len(outliers) >= _MIN_OUTLIERS and len(outliers) > SYSTEMATIC_SHARE * len(distances):
        size = max(distances[index] for index in outliers)
        message = (
            f"Request {name}'s 'logprobs' are up to {size:.2g} away from those {other}, at "
            f"{len(outliers)} of {len(distances)} tokens. Rounding usually explains {limit:.2g}."
        )
        right, got = wanted[outliers[0]].logprob, entries[outliers[0]].logprob
        yield Violation("wrong-logprob", "logprobs", message, right, got, OutputLocation(name))
    elif len(outliers) > 1 or any(wanted[index].rank > 1 for index in outliers):
        doubt_noise(tolerance)


def doubt_noise(tolerance: float) -> None:
    TRACE.doubts.add(
        f"some tokens or logprobs differ between runs by more than the usual noise of "
        f"{usual_noise_limit(tolerance):.2g}, but too seldom to be sure of a bug; "
        "a precision of float32, or another tolerance, would decide"
    )
