"""Tests whether sampled tokens follow the distributions that they should have been drawn from.

Every draw can have its own distribution, so a chi-squared test does not apply. This is a
likelihood-ratio test instead. Take a set of tokens A that has probability p at some draw, and let
x be 1 if the drawn token is in A, and 0 otherwise. For any tilt t, the ratio

    exp(t x) / (1 - p + p exp(t))

has mean 1 if the sampler is correct, and tends to be larger if A is drawn too often. The product of
the ratios over all draws has mean 1 too, however each p depends on earlier draws. By Markov's
inequality, the largest of m such products exceeds m / alpha with probability at most alpha. That
bound is exact: it needs neither a large sample nor identically distributed draws.
"""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

#: The values of t that are tried. A small tilt detects a slight bias, a large one a gross bias.
_TILTS = np.array([0.03, 0.06, 0.09, 0.14, 0.25, 0.5, 1.0, 2.5])
_POWER_Z = 1.645  # the normal quantile for a power of 95%


@dataclass(frozen=True)
class Evidence:
    """The test with the largest likelihood ratio, out of `tests` tests."""

    log_ratio: float
    tests: int
    group: int  # the index of the group of draws that shows the bias
    tokens: list[int]  # the set of tokens that was drawn too often
    draws: int  # the size of the group
    observed: float  # the share of the group's draws that are in `tokens`
    expected: float  # the share that should be


def strongest_evidence(probs: NDArray[Any], tokens: NDArray[Any], groups: NDArray[Any]) -> Evidence:
    """Test every set of tokens in every group of draws, and return the strongest evidence of bias.

    `probs` [draws, vocabulary] has each draw's correct distribution, and `tokens` [draws] what was
    drawn. `groups` [draws, groups] says which groups a draw belongs to; that must be decided before
    the draw. The test is one-sided, because a set that is drawn too rarely has a complement that is
    drawn too often.
    """
    vocab_size = probs.shape[1]
    # [vocabulary, sets]: every subset of the vocabulary but the empty and the full one.
    sets = np.array(list(product((0.0, 1.0), repeat=vocab_size))[1:-1]).T
    members = groups.T.astype(np.float64)  # [groups, draws]
    hits = members @ sets[tokens]  # [groups, sets]
    # Many draws share a distribution, so each distinct one is computed once and weighted.
    distinct, distinct_index = _distinct_rows(probs)
    weights = np.stack([np.bincount(distinct_index, row, len(distinct)) for row in members])
    mass = np.clip(distinct @ sets, 0, 1)  # [distinct, sets]
    log_ratios = np.stack([t * hits - weights @ np.log1p(mass * np.expm1(t)) for t in _TILTS])
    _, group, token_set = np.unravel_index(log_ratios.argmax(), log_ratios.shape)
    draws = int(members[group].sum())
    return Evidence(
        log_ratio=float(log_ratios.max()),
        tests=log_ratios.size,
        group=int(group),
        tokens=np.flatnonzero(sets[:, token_set]).tolist(),
        draws=draws,
        observed=float(hits[group, token_set]) / max(draws, 1),
        expected=float(weights[group] @ mass[:, token_set]) / max(draws, 1),
    )


def threshold(tests: int, alpha: float) -> float:
    """The log ratio that a correct sampler reaches with probability at most `alpha`."""
    return math.log(tests / alpha)


def smallest_bias(draws: int, tests: int, alpha: float) -> float:
    """The smallest total variation distance that this many draws detect 95% of the time.

    The figure is a normal approximation for draws from one distribution, in the hardest case: a
    biased set that has half of the probability mass.
    """
    needed, std = threshold(tests, alpha), math.sqrt(draws) / 2
    extra_hits = needed / _TILTS + draws * _TILTS / 8 + _POWER_Z * std
    return float(extra_hits.min() / draws)


def _distinct_rows(rows: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the distinct rows, and for each input row its index among them."""
    # Rows are compared by one projection, as sorting whole rows would take most of the law's time.
    keys = rows @ np.sqrt(np.arange(2, 2 + rows.shape[1]) + math.pi)
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return rows[first], inverse
