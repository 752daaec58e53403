"""Triton's random numbers, which come from Philox 4x32."""

from functools import partial
from typing import Any

import numpy as np

from mtpcheck._internal.worker.kernels.triton.dtypes import FLOAT32, INT32, UINT32, UINT64
from mtpcheck._internal.worker.kernels.triton.programs import Array
from mtpcheck._internal.worker.kernels.triton.values import Block, as_block, lanewise

_LOW_32_BITS = 0xFFFFFFFF


def _words(key: Array, counter: Array, rounds: int) -> Array:
    """Compute the four words, with the counter and the key laid out as Triton lays them out."""
    wide = counter.astype(UINT64)
    k0, k1, zero = key & _LOW_32_BITS, key >> 32, wide & 0
    c0, c1, c2, c3 = wide & _LOW_32_BITS, wide >> 32 if counter.itemsize > 4 else zero, zero, zero
    for _ in range(rounds):
        a, b = c0 * 0xD2511F53, c2 * 0xCD9E8D57
        c0, c1, c2, c3 = (
            (b >> 32) ^ c1 ^ k0,
            b & _LOW_32_BITS,
            (a >> 32) ^ c3 ^ k1,
            a & _LOW_32_BITS,
        )
        k0, k1 = (k0 + 0x9E3779B9) & _LOW_32_BITS, (k1 + 0xBB67AE85) & _LOW_32_BITS
    return np.array([c0, c1, c2, c3], UINT32)


def randint4x(seed: Any, offset: Any, n_rounds: int = 10) -> tuple[Block, ...]:
    key, counter = as_block(seed).astype(UINT64), as_block(offset)
    words = lanewise(partial(_words, rounds=n_rounds), key, counter)
    return tuple(Block(word, words.tail) for word in words.data)


def randint(seed: Any, offset: Any, n_rounds: int = 10) -> Block:
    return randint4x(seed, offset, n_rounds)[0]


def rand(seed: Any, offset: Any, n_rounds: int = 10) -> Block:
    def uniform(bits: Array) -> Any:
        return np.where(bits < 0, ~bits, bits).astype(FLOAT32) * np.float32(4.6566127342e-10)

    return lanewise(uniform, randint(seed, offset, n_rounds).astype(INT32))
