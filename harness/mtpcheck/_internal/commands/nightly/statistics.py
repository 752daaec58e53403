"""Two one-sided t-tests. Each gives the chance of so large a fall where nothing has changed."""

import math
import statistics
from collections.abc import Sequence


def paired_fall(before: Sequence[float], now: Sequence[float]) -> float:
    """For two values of each of the same things. It needs two pairs."""
    falls = [old - new for old, new in zip(before, now, strict=True)]
    error = statistics.stdev(falls) / math.sqrt(len(falls))
    return _chance(statistics.fmean(falls), error, len(falls) - 1)


def fall_below(before: Sequence[float], now: float, least_spread: float) -> float:
    """For one more value of a series: a prediction interval. It needs two earlier values.

    A few values may lie close by luck, so their spread counts as at least `least_spread`.
    """
    error = max(statistics.stdev(before), least_spread) * math.sqrt(1 + 1 / len(before))
    return _chance(statistics.fmean(before) - now, error, len(before) - 1)


def _chance(fall: float, error: float, freedom: int) -> float:
    return t_tail(fall / error, freedom) if error else float(fall <= 0)


def t_tail(t: float, freedom: int) -> float:
    """P(T > t) for Student's t.

    With t = sqrt(freedom) tan(a), the density of a goes with cos(a) ** (freedom - 1). Its integral
    from -a to a, as a share of the whole, follows by parts from that for two fewer degrees.
    """
    angle = math.atan(t / math.sqrt(freedom))
    sin, cos, odd = math.sin(angle), math.cos(angle), freedom % 2
    within = 2 * angle / math.pi if odd else 0.0
    term = 2 * sin * cos / math.pi if odd else sin
    for degrees in range(2 + odd, freedom + 1, 2):
        within += term
        term *= cos * cos * (degrees - 1) / degrees
    return min(max((1 - within) / 2, 0.0), 1.0)
