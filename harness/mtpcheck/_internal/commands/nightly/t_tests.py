"""Two one-sided t-tests for a drop in a measurement.

Each returns a p-value: the probability of a drop at least this large if nothing has changed.
"""

import math
import statistics
from collections.abc import Sequence


def paired_p_value(before: Sequence[float], now: Sequence[float]) -> float:
    """Test whether the same items measure lower now than before. It needs at least two items."""
    drops = [old - new for old, new in zip(before, now, strict=True)]
    standard_error = statistics.stdev(drops) / math.sqrt(len(drops))
    return _p_value(statistics.fmean(drops), standard_error, len(drops) - 1)


def prediction_p_value(before: Sequence[float], now: float, min_std: float) -> float:
    """Test whether a new value is below the prediction interval of at least two earlier values.

    A few values can lie close together by luck, so their standard deviation is taken to be at
    least `min_std`.
    """
    standard_error = max(statistics.stdev(before), min_std) * math.sqrt(1 + 1 / len(before))
    return _p_value(statistics.fmean(before) - now, standard_error, len(before) - 1)


def _p_value(drop: float, standard_error: float, dof: int) -> float:
    if not standard_error:
        return 1.0 if drop <= 0 else 0.0
    return t_tail(drop / standard_error, dof)


def t_tail(t: float, dof: int) -> float:
    """Return P(T > t) for Student's t distribution with `dof` degrees of freedom.

    Substitute t = sqrt(dof) tan(a). The density of the angle a is then proportional to
    cos(a) ** (dof - 1). Integration by parts gives the probability between -a and a as that for
    dof - 2 plus one term, so the loop adds terms up from 0 or 1 degrees of freedom.
    """
    angle = math.atan(t / math.sqrt(dof))
    sin, cos = math.sin(angle), math.cos(angle)
    if dof % 2:
        within, term, first_dof = 2 * angle / math.pi, 2 * sin * cos / math.pi, 3
    else:
        within, term, first_dof = 0.0, sin, 2
    for degrees in range(first_dof, dof + 1, 2):
        within += term
        term *= cos * cos * (degrees - 1) / degrees
    return min(max((1 - within) / 2, 0.0), 1.0)
