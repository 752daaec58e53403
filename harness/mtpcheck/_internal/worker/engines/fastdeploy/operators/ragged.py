"""Helpers for ragged batches, in which the tokens of all rows are packed end to end."""

import numpy as np

from mtpcheck._internal.worker.engines.protocol import Array

_MAX_THREADS_PER_BLOCK = 1024


def offsets(counts: Array) -> Array:
    """Return the index at which each row begins, followed by the total length."""
    result = np.zeros(len(counts) + 1, np.int32)
    np.cumsum(counts, out=result[1:])
    return result


def spread(counts: Array) -> tuple[Array, Array]:
    """Return two arrays: each packed token's row, and its index within that row."""
    rows = np.repeat(np.arange(len(counts)), counts)
    return rows, np.arange(len(rows)) - offsets(counts)[rows]


def padded(values: Array, size: int, filler: float, dtype: object = None) -> Array:
    """Return a buffer of `size` entries that holds `values`, and then `filler`."""
    if len(values) > size:
        raise IndexError(f"{len(values)} entries do not fit a buffer of {size}")
    result: Array = np.full((size, *values.shape[1:]), filler, dtype or values.dtype)  # type: ignore[call-overload]
    result[: len(values)] = values
    return result


def check_block_limit(rows: int) -> int:
    """Return `rows`, or raise as a kernel does that runs one thread per row in a single block."""
    if rows > _MAX_THREADS_PER_BLOCK:
        raise ValueError(f"{rows} rows are more than {_MAX_THREADS_PER_BLOCK}")
    return rows


def clear(rows: Array | int, *fields: Array) -> None:
    """Set these rows of each field to zero."""
    for field in fields:
        field[rows] = 0
