"""The evidence that draws do not come from the distributions stated for them.

For a set of tokens A with probability p at a draw, and x = 1 if the draw is in A,

    exp(t x) / (1 - p + p exp(t))

has mean 1 for any t. So has the product over draws, however each p depends on earlier draws. By
Markov's inequality, the largest of m such products exceeds m / alpha with probability at most
alpha. That bound is exact: it needs no large sample, and no common distribution.
"""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from mtpcheck._internal.worker.engines.protocol import Array

_TILTS = np.array([0.03, 0.06, 0.09, 0.14, 0.25, 0.5, 1.0, 2.5])
_POWER_Z = 1.645  # for 95%


@dataclass(frozen=True)
class Evidence:
    """The strongest of all tests."""

    log_ratio: float
    tests: int
    group: int
    tokens: list[int]
    draws: int
    observed: float
    expected: float


def strongest(probs: Array, tokens: Array, groups: Array) -> Evidence:
    """Test every set of tokens in every group of draws.

    `probs` is [draws, vocabulary]. `groups` [draws, groups] must be fixed before each draw. A
    set that is drawn too rarely shows as its complement being drawn too often.
    """
    size = probs.shape[1]
    sets = np.array(list(product((0.0, 1.0), repeat=size))[1:-1]).T  # [vocabulary, sets]
    members = groups.T.astype(np.float64)
    hits = members @ sets[tokens]
    distinct, which = _distinct_rows(probs)
    weights = np.stack([np.bincount(which, row, len(distinct)) for row in members])
    mass = np.clip(distinct @ sets, 0, 1)
    ratios = np.stack([t * hits - weights @ np.log1p(mass * np.expm1(t)) for t in _TILTS])
    _, group, chosen = np.unravel_index(ratios.argmax(), ratios.shape)
    draws = int(members[group].sum())
    return Evidence(
        log_ratio=float(ratios.max()),
        tests=ratios.size,
        group=int(group),
        tokens=np.flatnonzero(sets[:, chosen]).tolist(),
        draws=draws,
        observed=float(hits[group, chosen]) / max(draws, 1),
        expected=float(weights[group] @ mass[:, chosen]) / max(draws, 1),
    )


def threshold(tests: int, alpha: float) -> float:
    return math.log(tests / alpha)


def smallest_bias(draws: int, tests: int, alpha: float) -> float:
    """The total variation that these draws from one distribution show 95% of the time.

    It is for the worst case, a set with half the mass, by the normal approximation.
    """
    needed, spread = threshold(tests, alpha), math.sqrt(draws) / 2
    shifts = needed / _TILTS + draws * _TILTS / 8 + _POWER_Z * spread
    return float(shifts.min() / draws)


def _distinct_rows(rows: Array) -> tuple[Array, Array]:
    # Rows are told apart by one projection, as sorting whole rows would be most of the law's time.
    keys = rows @ np.sqrt(np.arange(2, 2 + rows.shape[1]) + math.pi)
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    return rows[first], which
