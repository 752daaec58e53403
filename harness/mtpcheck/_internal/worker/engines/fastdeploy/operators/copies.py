"""Stand-ins for the operators that hand memory to the device or to another process."""

import ctypes
from typing import Any

import numpy as np
import paddle

from mtpcheck._internal.worker.engines.fastdeploy.operators.registry import Unused, stand_in_for
from mtpcheck._internal.worker.engines.protocol import Array, OperatorError


@stand_in_for()
def custom_numpy_to_tensor(source: Array, target: Any) -> Any:
    """Copy an array's bytes to a tensor's address, whatever the dtypes and strides of the two."""
    if not (isinstance(source, np.ndarray) and isinstance(target, paddle.Tensor)):
        raise OperatorError("custom_numpy_to_tensor() needs a NumPy array and a tensor")
    if not source.flags.forc:
        raise OperatorError("custom_numpy_to_tensor() reads a strided array as if it had no gaps")
    if source.nbytes > (room := target._holder_size() - target._offset()):
        raise OperatorError(
            f"custom_numpy_to_tensor() writes {source.nbytes} bytes where a tensor has {room}"
        )
    if source.nbytes:
        ctypes.memmove(target.data_ptr(), source.tobytes("A"), source.nbytes)
    return target


@stand_in_for()
def set_data_ipc(cache: Unused, name: str) -> None:
    """Do nothing, because no other process maps the KV cache."""


@stand_in_for()
def unset_data_ipc(cache: Unused, name: str, closes_mapping: bool, unlinks_name: bool) -> None:
    """Refuse to close a mapping, as CUDA does for memory that the process has allocated itself."""
    if closes_mapping:
        raise OperatorError(f"unset_data_ipc() closes {name}, which no other process has shared")
