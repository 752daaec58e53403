"""The out-of-tree platform under which vLLM's GPU code runs on the CPU."""

from typing import Any

import torch
from vllm.platforms.interface import Platform, PlatformEnum


class HostPlatform(Platform):  # type: ignore[misc]
    _enum = PlatformEnum.OOT
    device_name = device_type = "cpu"
    dispatch_key = "CPU"
    dist_backend = "gloo"

    @classmethod
    def check_and_update_config(cls, vllm_config: Any) -> None:
        vllm_config.parallel_config.worker_cls = f"{__package__}.worker.HostWorker"
        vllm_config.compilation_config.custom_ops = ["none"]

    @classmethod
    def get_attn_backend_cls(cls, *args: Any, **kwargs: Any) -> str:
        from vllm.v1.attention.backends.registry import AttentionBackendEnum

        if any(getattr(argument, "use_mla", False) for argument in (*args, *kwargs.values())):
            return str(AttentionBackendEnum.TRITON_MLA.get_path())
        return str(AttentionBackendEnum.TRITON_ATTN.get_path())

    @classmethod
    def get_device_communicator_cls(cls) -> str:
        return f"{__package__}.collectives.HostCommunicator"

    @classmethod
    def check_runner_kv_caches_multi_layer(cls) -> None:
        """Allow a drafter's layer to have the number of a target's layer, as CUDA does."""

    @classmethod
    def support_hybrid_kv_cache(cls) -> bool:
        return True

    @classmethod
    def support_static_graph_mode(cls) -> bool:
        return True

    @classmethod
    def graph_pool_handle(cls) -> None:
        return None

    @classmethod
    def get_static_graph_wrapper_cls(cls) -> str:
        from vllm.compilation.cuda_graph import CUDAGraphWrapper

        return f"{CUDAGraphWrapper.__module__}.{CUDAGraphWrapper.__name__}"

    @classmethod
    def is_pin_memory_available(cls) -> bool:
        return False

    @classmethod
    def get_device_name(cls, device_id: int = 0) -> str:
        return "host"  # No kernel has tuned settings for it.

    @classmethod
    def num_compute_units(cls, device_id: int = 0) -> int:
        # With this many, a kernel that divides rows among the units has one program for each row.
        return 2048

    @classmethod
    def manual_seed_all(cls, seed: int) -> None:
        torch.manual_seed(seed)

    @classmethod
    def get_current_memory_usage(cls, device: Any = None) -> float:
        return 0.0

    @classmethod
    def import_kernels(cls) -> None:
        """Import nothing, as the wheel's compiled operators need a GPU."""
