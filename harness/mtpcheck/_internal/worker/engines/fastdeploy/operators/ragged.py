"""Requests with different numbers of tokens, laid end to end."""

import numpy as np

from mtpcheck._internal.worker.engines.protocol import Array

_MOST_THREADS = 1024


def edges(counts: Array) -> Array:
    """Where each request begins, and where the last ends."""
    result = np.zeros(len(counts) + 1, np.int32)
    np.cumsum(counts, out=result[1:])
    return result


def spread(counts: Array) -> tuple[Array, Array]:
    """For each token, its request and its place within that request."""
    rows = np.repeat(np.arange(len(counts)), counts)
    return rows, np.arange(len(rows)) - edges(counts)[rows]


def filled(values: Array, size: int, filler: float, dtype: object = None) -> Array:
    """`values` at the front of a buffer of `size` entries."""
    if len(values) > size:
        raise IndexError(f"{len(values)} entries do not fit a buffer of {size}")
    result: Array = np.full((size, *values.shape[1:]), filler, dtype or values.dtype)  # type: ignore[call-overload]
    result[: len(values)] = values
    return result


def one_thread_each(rows: int) -> int:
    """Some kernels give each row a thread of one block, and refuse more rows than that has."""
    if rows > _MOST_THREADS:
        raise ValueError(f"{rows} rows are more than {_MOST_THREADS}")
    return rows


def clear(rows: Array | int, *fields: Array) -> None:
    for field in fields:
        field[rows] = 0
