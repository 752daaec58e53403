"""vLLM's GPU worker, without the steps that set up, profile and warm up a GPU."""

from contextlib import nullcontext
from typing import Any

import torch
from vllm.utils.torch_utils import set_random_seed
from vllm.v1.worker.gpu_worker import Worker, init_worker_distributed_environment
from vllm.v1.worker.worker_base import CompilationTimes
from vllm.v1.worker.workspace import init_workspace_manager

from mtpcheck._internal.worker.engines.vllm import host, runners, special_layers
from mtpcheck._internal.worker.engines.vllm.engine import import_model_classes

#: The size of the KV cache, unless the engine's arguments give a size or a number of blocks.
_KV_CACHE_BYTES = 2**26


class HostWorker(Worker):  # type: ignore[misc]
    def init_device(self) -> None:
        host.stand_in_for_operators()
        import_model_classes(self.vllm_config)
        special_layers.install(self.vllm_config)
        self.device = torch.device("cpu")
        init_worker_distributed_environment(
            self.vllm_config, self.rank, self.distributed_init_method, self.local_rank, "gloo"
        )
        set_random_seed(self.model_config.seed)
        init_workspace_manager(self.device)
        runner = runners.runner_class(runners.chosen_by(self.vllm_config))
        self.model_runner = runner(self.vllm_config, self.device)

    def determine_available_memory(self) -> int:
        return int(self.cache_config.kv_cache_memory_bytes or _KV_CACHE_BYTES)

    def compile_or_warm_up_model(self) -> Any:
        if not self.model_config.enforce_eager:
            self.model_runner.capture_model()
        return CompilationTimes(0.0, 0.0)

    def _maybe_get_memory_pool_context(self, tag: str) -> Any:
        return nullcontext()

    def shutdown(self) -> None:
        """Do nothing, as there is no device memory to free."""
