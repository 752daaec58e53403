"""Stand-ins for the operators that hand memory to the device or to another process."""

from mtpcheck._internal.worker.engines.fastdeploy.operators.registry import (
    Unused,
    Values,
    stand_in_for,
)
from mtpcheck._internal.worker.engines.protocol import Array, OperatorError


@stand_in_for()
def custom_numpy_to_tensor(source: Array, target: Values) -> Array:
    """Copy an array into the beginning of a tensor."""
    target.reshape(-1)[: source.size] = source.ravel()
    return target


@stand_in_for()
def set_data_ipc(cache: Unused, name: str) -> None:
    """Do nothing, because no other process maps the KV cache."""


@stand_in_for()
def unset_data_ipc(cache: Unused, name: str, closes_mapping: bool, unlinks_name: bool) -> None:
    """Refuse to close a mapping, as CUDA does for memory that the process has allocated itself."""
    if closes_mapping:
        raise OperatorError(f"unset_data_ipc() closes {name}, which no other process has shared")
