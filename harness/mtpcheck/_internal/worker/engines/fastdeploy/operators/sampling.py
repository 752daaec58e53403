"""Stand-ins for top_k and min_p.

Their kernels search for a threshold with 1,024 threads a row, which is too slow to interpret in
every step.
"""

import numpy as np

from mtpcheck._internal.worker.engines.fastdeploy.operators.registry import (
    FloatRows,
    Floats,
    Longs,
    stand_in_for,
)
from mtpcheck._internal.worker.engines.protocol import Array


@stand_in_for("sample_kernels/top_k_renorm_probs.cu", "sample_kernels/sampling.cuh")
def top_k_renorm_probs(probs: FloatRows, top_k: Longs) -> Array:
    """Keep each row's top_k probabilities and any that tie with them, and renormalise."""
    count, vocabulary = probs.shape
    kept = np.where((top_k[:count] > 0) & (top_k[:count] < vocabulary), top_k[:count], vocabulary)
    floor = np.sort(probs)[np.arange(count), vocabulary - kept]
    cut = np.where(probs >= floor[:, None], probs, 0)
    result: Array = cut / cut.sum(axis=1, keepdims=True)
    return result


@stand_in_for("sample_kernels/min_p_sampling_from_probs.cu", "sample_kernels/sampling.cuh")
def min_p_sampling(probs: FloatRows, min_p: Floats) -> Array:
    """Zero the probabilities below min_p times the row's largest, without renormalising."""
    return np.where(probs >= (probs.max(axis=1) * min_p[: len(probs)])[:, None], probs, 0)
