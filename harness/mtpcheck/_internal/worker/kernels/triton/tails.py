"""What is known of the lanes that a wide block leaves out.

A block of one dimension that leaves lanes out is called narrowed. With 16 lanes, the data of
`tl.arange(0, 1024)` is

    0 1 2 ... 15 | 16 1023
    computed     | the tail: the first and the last of the remaining lanes

Those two lanes alone say nothing about the lanes between them. So a narrowed block also carries the
step from one lane of its tail to the next, and each operation derives its result's step:

    lanes = tl.arange(0, 1024)     1
    3 * lanes + start              3
    lanes < 10                     0: both sides are straight lines, and they do not cross
    tl.load(x, lanes < 10, 0.0)    0
    tl.abs(lanes - 200)            unknown, as for any operation that has no rule

An unknown step does no harm while those lanes are masked off. A load, a store or a reduction that
needs them raises `TooNarrow`.
"""

from typing import NamedTuple

import numpy as np

from mtpcheck._internal.worker.kernels.triton.programs import Array


class TooNarrow(BaseException):
    """The result depends on lanes that a narrowed block leaves out."""


class Tail(NamedTuple):
    #: The number of lanes in the whole block.
    width: int
    #: What each lane adds to the one before it in every program, or None if that is unknown.
    #: Integers may wrap around on the way. For other types only 0 occurs.
    step: int | None


def step_of(tail: Tail | None) -> int | None:
    """Return an operand's step. One without a tail is broadcast, so all its lanes are equal."""
    return 0 if tail is None else tail.step


def narrow(whole: Array, lanes: int) -> tuple[Array, Tail]:
    """Leave out all but the first `lanes` lanes of a block that has been computed whole."""
    bits = whole[:, lanes:].view(f"u{whole.itemsize}")
    is_constant = (bits == bits[:, :1]).all()
    data = np.concatenate([whole[:, : lanes + 1], whole[:, -1:]], axis=1, dtype=whole.dtype)
    return data, Tail(whole.shape[1], 0 if is_constant else None)


def is_straight(data: Array, tail: Tail | None) -> bool:
    """Say whether the tail rises or falls evenly from its first lane to its last, with no wrap."""
    if tail is None or tail.step == 0:
        return True
    if tail.step is None or abs(tail.step) * tail.width > 256**data.itemsize:
        return False
    # The tail spans less than the type's range, so a wrap would put its ends in the wrong order.
    first, last = data[:, -2], data[:, -1]
    return not np.count_nonzero(last < first if tail.step > 0 else last > first)


def ends_agree(data: Array) -> bool:
    return data[:, -1].tobytes() == data[:, -2].tobytes()


def is_zero(data: Array, tail: Tail | None) -> bool:
    """Say whether an operand is zero or false in all lanes of the tail, in every program."""
    return step_of(tail) == 0 and not np.count_nonzero(data[..., -1] if data.ndim > 1 else data)


def is_true(data: Array, tail: Tail | None) -> bool:
    """Say whether a mask is true in all lanes of the tail, in every program."""
    return is_zero(~data, tail)
