"""Makes vLLM's CUDA wheel import and construct on a machine with no GPU."""

import importlib
import os
import sys
from pathlib import Path
from typing import Any

STAND_INS = (
    "the device: an out-of-tree platform whose tensors live on the host",
    "CUDA streams, events and pinned memory: vLLM's own, from vllm.v1.worker.cpu.shm",
    "the GPU for Triton kernels: Triton's interpreter",
)

_ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "CUDA_VISIBLE_DEVICES": "",
    "TRITON_INTERPRET": "1",
    "VLLM_PLUGINS": "mtpcheck",
    "VLLM_USE_V2_MODEL_RUNNER": "0",
}


def platform_plugin() -> str:
    return "mtpcheck.backends.vllm._platform.HostPlatform"


def import_on_host(scratch: Path) -> Any:
    """Import vLLM. It picks its platform from entry points as it loads, so one is laid first."""
    os.environ.update(_ENVIRONMENT, VLLM_CACHE_ROOT=str(scratch / "vllm-cache"))
    info = scratch / "plugins" / "mtpcheck_host-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: mtpcheck-host\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        f"[vllm.platform_plugins]\nmtpcheck = {__name__}:{platform_plugin.__name__}\n"
    )
    sys.path.append(str(info.parent))
    vllm = importlib.import_module("vllm")
    importlib.import_module("vllm.v1.worker.cpu.shm")
    # vLLM inspects each model class in a new interpreter, to keep CUDA out of this one. Here that
    # would cost a whole second import, without the platform above.
    registry: Any = importlib.import_module("vllm.model_executor.models.registry")
    registry._run_in_subprocess = lambda inspect: inspect()
    return vllm


def join_world_of_one(scratch: Path) -> None:
    """Make the process groups that vLLM's runner asks for. It needs a current config."""
    from vllm.distributed import ensure_model_parallel_initialized, init_distributed_environment

    init_distributed_environment(1, 0, (scratch / "rendezvous").as_uri(), 0, "gloo")
    ensure_model_parallel_initialized(1, 1)
