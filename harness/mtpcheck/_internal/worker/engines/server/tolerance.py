"""Chooses a server's logprob tolerance. A server does not report its dtype.

The tolerances themselves are fixed, and nothing that a server does can raise them. If the user
gives no dtype, the server's logprobs only choose between that of float32 and that of 16 bits.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mtpcheck._internal.results.outputs import Output
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.scenarios.precision import (
    FLOAT32_TOLERANCE,
    SIXTEEN_BIT_TOLERANCE,
    SYSTEMATIC_SHARE,
)
from mtpcheck._internal.worker.engines.black_box import WholeRequest
from mtpcheck._internal.worker.engines.protocol import UnsupportedError

_PROBES = [WholeRequest(range(3, 5 + 3 * n), 4, Params(logprobs=5)) for n in range(6)]
#: The most noise that is put down to 16 bits if neither the user nor the logits confirm them.
_UNCONFIRMED_NOISE_LIMIT = 0.1


class Tolerance(NamedTuple):
    value: float
    #: Where the value comes from, for the report.
    source: str
    #: Why a pass under this tolerance would prove nothing, if that is so.
    doubt: str | None = None


def choose_tolerance(
    settings: Mapping[str, Any], complete: Callable[[Sequence[WholeRequest]], list[Output]]
) -> Tolerance:
    """`complete` sends requests to the server concurrently."""
    together = complete(_PROBES)
    if not any(output.tokens for output in together):
        raise UnsupportedError("the server's outputs are empty")
    tops = [entry.top_logprobs for output in together for entry in output.logprobs]
    if not any(top[1:] for top in tops):
        raise UnsupportedError("the server gives no top logprobs, and near ties need them")
    if "tolerance" in settings:
        return Tolerance(float(settings["tolerance"]), "as given")
    if dtype := settings.get("dtype"):
        value = FLOAT32_TOLERANCE if dtype == "float32" else SIXTEEN_BIT_TOLERANCE
        return Tolerance(value, f"for {dtype}")
    if _lie_on_16_bit_grid(tops):
        return Tolerance(SIXTEEN_BIT_TOLERANCE, "for 16 bits, as the logits are rounded to them")
    changes = np.array(_changes_when_repeated(together, complete))
    if not (changes > FLOAT32_TOLERANCE / 2).any():
        return Tolerance(FLOAT32_TOLERANCE, "for float32, as the logprobs repeat exactly")
    doubt = None
    if (changes > _UNCONFIRMED_NOISE_LIMIT).mean() > SYSTEMATIC_SHARE:
        doubt = (
            f"the server's logprobs move by up to {np.nanmax(changes):.2g} when it computes them "
            "again, and its logits are not rounded to 16 bits; give its precision as dtype=NAME"
        )
    source = "for 16 bits, a guess from the logprobs' noise; dtype=float32 makes that noise a bug"
    return Tolerance(SIXTEEN_BIT_TOLERANCE, source, doubt)


def _lie_on_16_bit_grid(tops: Sequence[Sequence[float]]) -> bool:
    """The gaps between logprobs are those between logits, which 16 bits make coarse."""
    with np.errstate(invalid="ignore"):  # The law reports values that are not finite.
        gaps = np.concatenate([np.diff(top) for top in tops]) * 4096
        return bool((np.abs(gaps - np.round(gaps)) < 0.02).mean() > 0.5)


def _changes_when_repeated(
    together: Sequence[Output], complete: Callable[[Sequence[WholeRequest]], list[Output]]
) -> list[float]:
    """Send each probe again alone, with 0 to 2 of its tokens moved into its prompt."""
    changes = []
    for number, (probe, output) in enumerate(zip(_PROBES, together, strict=True)):
        moved = number % 3
        [again] = complete([probe._replace(prompt=[*probe.prompt, *output.tokens[:moved]])])
        for first, second in zip(output.logprobs[moved:], again.logprobs, strict=False):
            pairs = zip(first.top_logprobs, second.top_logprobs, strict=False)
            changes.append(max((abs(a - b) for a, b in pairs), default=0.0))
            if first.token != second.token:
                break
    return changes
