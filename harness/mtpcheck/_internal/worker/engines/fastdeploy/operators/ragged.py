"""Helpers for ragged batches, in which the tokens of all rows are packed end to end."""

import numpy as np

from mtpcheck._internal.worker.engines.protocol import Array


def offsets(counts: Array) -> Array:
    """Return the index at which each row begins, followed by the total length."""
    result = np.zeros(len(counts) + 1, np.int32)
    np.cumsum(counts, out=result[1:])
    return result


def spread(counts: Array) -> tuple[Array, Array]:
    """Return two arrays: each packed token's row, and its index within that row."""
    rows = np.repeat(np.arange(len(counts)), counts)
    return rows, np.arange(len(rows)) - offsets(counts)[rows]
