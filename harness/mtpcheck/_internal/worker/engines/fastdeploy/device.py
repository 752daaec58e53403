"""Stands in for the GPU and for the process groups that FastDeploy asks Paddle about."""

import types
from unittest import mock


def stand_in_for_processes() -> None:
    """Make Paddle report a single rank, so that no process group has to be started."""
    from paddle import distributed
    from paddle.distributed import fleet
    from paddle.distributed.fleet.base import topology

    distributed.new_group = distributed.get_group = lambda *ranks: None
    single_rank_group = mock.Mock()
    single_rank_group.get_model_parallel_rank.return_value = 0
    single_rank_group.get_model_parallel_world_size.return_value = 1
    topology._HYBRID_PARALLEL_GROUP = fleet.fleet._hcg = single_rank_group
    fleet.fleet._user_defined_strategy = fleet.DistributedStrategy()


def stand_in_for_device() -> None:
    """Make FastDeploy and Paddle see a Hopper GPU, while all tensors stay on the host."""
    import paddle
    from fastdeploy.platforms import CUDAPlatform
    from fastdeploy.platforms import current_platform as platform

    from mtpcheck._internal.worker.engines.fastdeploy.operators import framework

    platform.__class__ = CUDAPlatform
    platform.is_cuda = platform.is_cuda_alike = platform.available = lambda: True
    hopper = types.SimpleNamespace(major=9, minor=0, multi_processor_count=132, name="host")
    paddle.device.get_device_properties = lambda *device: hopper
    paddle.device.cuda.get_device_properties = lambda *device: hopper
    paddle.device.cuda.Event = paddle.device.cuda.create_event = _Event
    paddle.Tensor.pin_memory = paddle.Tensor.cuda = lambda tensor, *where: tensor
    paddle.device.empty_cache = paddle.device.cuda.empty_cache = lambda: None
    paddle.device.synchronize = lambda *device: None
    paddle.incubate.nn.functional.fused_rms_norm = framework.fused_rms_norm
    paddle.incubate.nn.functional.fused_bias_act = framework.fused_bias_act
    paddle.Tensor.__setitem__ = framework.allow_empty_assignment(paddle.Tensor.__setitem__)
    paddle.tensor.top_p_sampling = framework.top_p_sampling


class _Event:
    """A CUDA event that does nothing, because on the host all work is done when a call returns."""

    def record(self, *stream: object) -> None: ...

    def synchronize(self) -> None: ...
