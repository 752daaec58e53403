"""Stand-ins for what connects ranks on GPUs. The collectives themselves are Gloo's."""

import inspect
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from vllm.distributed.device_communicators.base_device_communicator import DeviceCommunicatorBase
from vllm.distributed.device_communicators.shm_broadcast import MessageQueue
from vllm.distributed.parallel_state import GroupCoordinator

from mtpcheck._internal.worker.engines.definitions import replace_everywhere
from mtpcheck._internal.worker.engines.protocol import OperatorError, UnsupportedError
from mtpcheck._internal.worker.engines.reflection import member, overwrite
from mtpcheck._internal.worker.engines.vllm.graphs import as_one_kernel
from mtpcheck._internal.worker.engines.vllm.special_layers import drop_gpu_guards

#: The functions of `torch.distributed` that a CUDA graph can capture.
_CAPTURED = (
    "all_reduce", "all_gather", "all_gather_into_tensor", "reduce_scatter_tensor",
    "all_to_all_single", "broadcast", "gather",
)  # fmt: skip


class HostCommunicator(DeviceCommunicatorBase):  # type: ignore[misc]
    """vLLM's communicator for any device, with what callers expect of the one for CUDA."""

    #: The custom all-reduce, which needs GPUs.
    ca_comm = None

    def all_reduce(self, input_: torch.Tensor) -> Any:
        """Leave the input as it is, as CUDA's does."""
        return super().all_reduce(input_.clone(memory_format=torch.contiguous_format))

    def all_gatherv(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError("the stand-in for NCCL has no collectives of uneven sizes")

    reduce_scatterv = all_gatherv


def _blaming_caller(collective: Callable[..., None]) -> Callable[..., None]:
    """A collective that fails does so for its arguments, or for what another rank has sent."""

    def call(*args: Any, **kwargs: Any) -> None:
        try:
            return collective(*args, **kwargs)
        except (RuntimeError, TypeError, ValueError) as error:
            if "support" in str(error):
                raise UnsupportedError(f"Gloo cannot stand in for NCCL: {error}") from error
            raise OperatorError(f"{collective.__name__}() fails: {error}") from error

    return call


def install() -> None:
    """Patch vLLM and torch in a process that is one of several ranks."""
    for name in _CAPTURED:
        collective = _blaming_caller(getattr(torch.distributed, name))
        setattr(torch.distributed, name, as_one_kernel(collective))
    drop_gpu_guards(inspect.unwrap(member(GroupCoordinator, "graph_capture")))
    # A rank that is killed would leave its shared memory behind. Without a queue, vLLM broadcasts
    # objects through the process group.
    overwrite(MessageQueue, "create_from_process_group", lambda *args, **kwargs: None)
    replace_everywhere(
        GroupCoordinator.__module__,
        "in_the_same_node_as",
        lambda group, source_rank=0: [True] * group.size(),
    )
