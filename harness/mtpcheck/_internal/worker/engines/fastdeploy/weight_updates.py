"""Has an idle engine drop its weights and caches and take them again, as in reinforcement learning.

FastDeploy's own runner and `DynamicWeightManager` do the work. A `Trainer` takes the place of the
training process. It sends the checkpoint's own weights, so every output and draft must afterwards
be what it was before.
"""

import inspect
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from unittest import mock

import paddle

from mtpcheck._internal.worker.engines.definitions import find, replace_everywhere
from mtpcheck._internal.worker.engines.fastdeploy.blame import shortcomings_as_unsupported
from mtpcheck._internal.worker.engines.fastdeploy.waiting import without_waiting
from mtpcheck._internal.worker.engines.protocol import UnsupportedError
from mtpcheck._internal.worker.engines.reflection import current_name, member

_BOTH_KINDS_OF_MEMORY = "weight,kv_cache"
_WITH_CPU_BLOCKS = "reload_with_cpu_blocks"


class Trainer:
    """Keeps a copy of the weights, which all engines of a worker share."""

    def __init__(self) -> None:
        self._copies: dict[int, tuple[Any, Any]] = {}

    def state_of(self, *models: Any) -> dict[str, Any]:
        """Return new tensors with the checkpoint's weights, by the names that these models use."""
        state = {}
        for model in models:
            for name, parameter in model.state_dict().items():
                if id(parameter) not in self._copies:
                    self._copies[id(parameter)] = parameter, parameter.detach().clone()
                state[name] = self._copies[id(parameter)][1].clone()
        return state

    def restore(self) -> None:
        """Undo whatever an earlier engine has done to the weights, even if it crashed halfway."""
        for parameter, copy in self._copies.values():
            copy._share_buffer_to(parameter)
        self._copies.clear()

    @contextmanager
    def connected(self) -> Iterator[None]:
        """Stand in for all that the weight manager asks of other processes and of the GPU."""
        manager = _weight_manager()

        def receive(weights: Any) -> None:
            state = self.state_of(*member(weights, "model_list"))
            member(weights, "_update_model_from_state", "_share_buffer_to")(state, "raw")

        stand_ins: dict[tuple[str, ...], Callable[..., Any]] = {
            ("_update_ipc", "ipc_path", "load"): receive,
            ("_get_gpu_id", "getenv", "split"): lambda *args: 0,
            ("_update_shared_status", "SharedMemory"): lambda *args: None,
            ("_log_memory", "max_memory_allocated"): lambda *args: None,
        }
        with suppress(UnsupportedError):
            replace_everywhere("fastdeploy.utils", "print_gpu_memory_use", _print_nothing)
        with ExitStack() as stack:
            for role, stand_in in stand_ins.items():
                stack.enter_context(
                    mock.patch.object(manager, current_name(manager, *role), stand_in)
                )
            stack.enter_context(without_waiting())
            yield


def _weight_manager() -> Any:
    with shortcomings_as_unsupported():
        return find("fastdeploy.rl.dynamic_weight_manager", "DynamicWeightManager")


def _print_nothing(*args: Any, **kwargs: Any) -> None:
    pass


def arguments_for(way: str) -> dict[str, Any]:
    """Return the engine's arguments for a value of `Settings.weight_update`."""
    if not way:
        return {}
    cpu_blocks = {"num_cpu_blocks": 4} if way == _WITH_CPU_BLOCKS else {}
    return {"dynamic_load_weight": True, "load_strategy": "ipc", **cpu_blocks}


def _reload(runner: Any, trainer: Trainer) -> None:
    """Do what the worker does for `/clear_load_weight` and then for `/update_model_weight`."""
    if signal := getattr(runner, "cache_ready_signal", None):
        signal.value[:] = 0  # The cache manager has let go of the KV cache.
    for step in ("clear_parameters", "update_parameters"):
        member(runner, "clear_requests")()
        member(runner, step)(0)


def _sleep(runner: Any, trainer: Trainer) -> None:
    """Do what the worker does for `/sleep` and then for `/wakeup`."""
    sleep, wake_up = member(runner, "sleep"), member(runner, "wakeup")
    sleep(_BOTH_KINDS_OF_MEMORY)
    wake_up(_BOTH_KINDS_OF_MEMORY)


def _overwrite(runner: Any, trainer: Trainer) -> None:
    """Do what the worker does for `/update_weights`, from a trainer that trains only the target.

    The target's weights are zeroed first, so that one which is not updated shows.
    """
    if "receive_stream" not in inspect.getsource(_weight_manager()):
        raise UnsupportedError("this checkout does not receive weights as a stream")
    state = trainer.state_of(runner.model)
    for parameter in runner.model.state_dict().values():
        paddle.zeros_like(parameter)._share_buffer_to(parameter)
    handle = mock.Mock(spec=["receive_stream"])
    handle.receive_stream.return_value = state.items()
    runner.dynamic_weight_manager.rdma_handle = handle
    member(runner, "update_weights")("1")


#: The values of `Settings.weight_update`.
WAYS: dict[str, Callable[[Any, Trainer], None]] = {
    "reload": _reload,
    "sleep": _sleep,
    "overwrite": _overwrite,
    _WITH_CPU_BLOCKS: _reload,
}


@shortcomings_as_unsupported()
def update_weights(runner: Any, way: str, trainer: Trainer) -> None:
    with trainer.connected(), _raising_logged_errors():
        WAYS[way](runner, trainer)


@contextmanager
def _raising_logged_errors() -> Iterator[None]:
    """Raise the first exception that the block has caught, logged as an error and passed over.

    FastDeploy does that when a reset fails halfway, and then serves with what is left.
    """
    make_record, caught = logging.getLogRecordFactory(), []

    def watch(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        if record.levelno >= logging.ERROR and (error := sys.exc_info()[1]):
            caught.append(error)
        return record

    logging.setLogRecordFactory(watch)
    try:
        yield
    finally:
        logging.setLogRecordFactory(make_record)
    if caught:
        raise caught[0]
