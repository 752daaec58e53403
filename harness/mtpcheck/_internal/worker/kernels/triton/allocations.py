"""Knows which addresses belong to a tensor, for kernels that read pointers from a table.

An engine fills such a table with `data_ptr()`, so every storage that is asked for its address is
remembered for as long as it lives.
"""

import bisect
import ctypes
import weakref
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch

from mtpcheck._internal.worker.kernels.triton.dtypes import DType
from mtpcheck._internal.worker.kernels.triton.programs import Array

#: The address of a storage, without remembering it.
address_of = torch.UntypedStorage.data_ptr

#: The first address of each known storage, in ascending order. Some may have been freed since.
_starts: list[int] = []
_storages: dict[int, "weakref.ref[Any]"] = {}


def _remember(storage: Any) -> int:
    start: int = address_of(storage)
    if start not in _storages:
        bisect.insort(_starts, start)
    _storages[start] = weakref.ref(storage)
    return start


@cache
def watch() -> None:
    """Remember every storage whose address is taken from now on."""
    address_of_tensor = torch.Tensor.data_ptr

    def data_ptr(tensor: Any) -> int:
        if address := address_of_tensor(tensor):
            _remember(tensor.untyped_storage())
        return address

    patched: Any = torch
    patched.Tensor.data_ptr, patched.UntypedStorage.data_ptr = data_ptr, _remember


def _extent_at(address: int) -> range:
    """Return the addresses of the last live storage that starts at or before this address."""
    while position := bisect.bisect_right(_starts, address):
        start = _starts[position - 1]
        storage = _storages[start]()
        if storage is not None and address_of(storage) == start:
            return range(start, start + storage.nbytes())
        del _starts[position - 1], _storages[start]
    return range(0)


@lru_cache(maxsize=4096)
def view(address: int, size: int, dtype: DType) -> Array:
    """View `size` bytes at an address as an array, without copying."""
    if not size:
        return np.zeros(0, dtype)
    memory = memoryview((ctypes.c_char * size).from_address(address))
    return np.frombuffer(memory, dtype, size // dtype.itemsize)


def _extents(addresses: Array) -> Iterator[range]:
    """Yield the storages in which any of these addresses may lie, from the highest down."""
    while addresses.size and (extent := _extent_at(int(addresses.max()))):
        yield extent
        addresses = addresses[addresses < extent.start]


def is_allocated(addresses: Array, size: int) -> Array:
    """Say for each address whether the `size` bytes there belong to a tensor."""
    inside = np.zeros(addresses.shape, bool)
    for extent in _extents(addresses):
        inside |= (addresses >= extent.start) & (addresses <= extent.stop - size)
    return inside
