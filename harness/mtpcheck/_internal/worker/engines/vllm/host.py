"""Imports vLLM without network access, and on a CPU with a platform that stands in for the GPU."""

import ast
import importlib
import importlib.metadata
import linecache
import os
import re
import socket
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from mtpcheck._internal.worker.engines.definitions import find, module_with, replace_everywhere
from mtpcheck._internal.worker.engines.protocol import UnsupportedError
from mtpcheck._internal.worker.engines.reflection import overwrite

#: What replaces the GPU, as the report lists it.
STAND_INS = (
    "the device: an out-of-tree platform whose tensors live on the host, with no warm-up",
    "CUDA streams, events and pinned memory: vLLM's own, from vllm.v1.worker.cpu.shm",
    "the GPU for Triton kernels: their source is interpreted on NumPy",
    "CUDA graphs: the operators of a capture are recorded, and replayed on the same memory",
    "attention over the KV cache (unified_attention): torch",
    "the experts' matrix products (fused_experts): torch",
    "norms, activations, rotary embedding, routing, penalties: vLLM's own torch forms",
    "the GPU's attention backends: Triton's for every model, and 2,048 compute units",
    "CUDA generators: torch's CPU generator, which is rewound only to its seed",
)
#: What differs from `vllm serve` on a GPU alone.
STAND_INS_ON_GPU = (
    "TF32 in matrix products of float32: switched off",
    "vLLM's warm-up: skipped if its requests would be longer than max_model_len",
)
#: What `special_layers` replaces. The default model reaches none of it.
STAND_INS_FOR_SPECIAL_LAYERS = (
    "latent attention: vLLM's own CPU backend for prefills; torch for cache writes and gathers",
    "attention with keys wider than values (FlashAttention 3, unified_attention_diffkv): torch",
    "the compiled routers (topk_softmax, topk_sigmoid): torch",
    "recurrent layers and ungated experts: their demands for a GPU or 16-bit numbers are left out",
)

_OFFLINE_ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_DO_NOT_TRACK": "1",
    # Without these two, making a FlashInfer builder asks NVIDIA's servers for kernels.
    "VLLM_HAS_FLASHINFER_CUBIN": "1",
    "FLASHINFER_NO_DOWNLOAD": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
_CPU_ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "",
    "TRITON_INTERPRET": "1",
    "TORCHDYNAMO_DISABLE": "1",
    "TQDM_DISABLE": "1",
    "VLLM_PLUGINS": "mtpcheck",
}
#: By default, matrix products of float32 round their inputs to TF32, which keeps 10 bits of 23.
_GPU_ENVIRONMENT = {
    "TRITON_F32_DEFAULT": "ieee",
    "NVIDIA_TF32_OVERRIDE": "0",
    "VLLM_FLOAT32_MATMUL_PRECISION": "highest",
}
_WARM_UP = "vllm.v1.worker.gpu.warmup"
#: A request of the warm-up has fewer tokens than this many steps of decoding would give it.
_WARM_UP_STEPS = 8
_MENTIONS_GPU = re.compile(
    r"(?i)\b(cuda|nvidia|accelerator|triton)\b|_OpNamespace|'CPU' backend|pin_memory"
    r"|vllm[./](v1[./]worker[./]cpu|platforms)\b"
)
#: A condition under which a module imports what only a GPU has.
_TESTS_FOR_A_GPU = re.compile(r"(?i)cuda|available")


def platform_plugin() -> str:
    """Name the platform class. vLLM calls this function through an entry point."""
    return "mtpcheck._internal.worker.engines.vllm.platform.HostPlatform"


def _resolve_loopback_only(
    resolve: Callable[..., Any], host: Any, *args: Any, **kwargs: Any
) -> Any:
    """Resolve loopback names, and refuse all others.

    Every Python HTTP client calls `socket.getaddrinfo`, so this also stops downloads and telemetry
    that no variable in `_OFFLINE_ENVIRONMENT` turns off.
    """
    if host not in (None, "localhost", "127.0.0.1", "::1"):
        print(refusal := f"mtpcheck keeps vLLM from reaching {host}", file=sys.stderr)
        raise socket.gaierror(refusal)
    return resolve(host, *args, **kwargs)


def _import(scratch: Path) -> Any:
    os.environ.update(_OFFLINE_ENVIRONMENT, VLLM_CACHE_ROOT=str(scratch / "vllm-cache"))
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")
    # Every start of an engine would read the metadata of all installed packages again.
    importlib.metadata.entry_points = cache(importlib.metadata.entry_points)  # type: ignore[assignment]
    socket.getaddrinfo = partial(_resolve_loopback_only, socket.getaddrinfo)
    return importlib.import_module("vllm")


def import_on_gpu(scratch: Path) -> Any:
    if not importlib.import_module("torch").cuda.is_available():
        raise UnsupportedError("--device gpu needs a GPU, and vLLM's torch finds none")
    os.environ.update(_GPU_ENVIRONMENT)
    return _import(scratch)


@cache
def warm_up_only_if_it_fits() -> None:
    """Skip vLLM's warm-up in an engine that is shorter than the warm-up's own requests.

    They would write past the runner's buffer of tokens. The warm-up only compiles kernels early.
    """
    with suppress(UnsupportedError):  # Only the v2 runner has this warm-up.
        warm_up = find(_WARM_UP, "warmup_kernels")

        def guarded(runner: Any, *args: Any, **kwargs: Any) -> None:
            if runner.max_model_len >= _WARM_UP_STEPS * (
                runner.vllm_config.num_speculative_tokens + 1
            ):
                warm_up(runner, *args, **kwargs)

        replace_everywhere(_WARM_UP, "warmup_kernels", guarded)


def import_on_host(scratch: Path) -> Any:
    """Import vLLM so that its GPU code runs on the CPU.

    vLLM picks its platform from entry points during its import, so a distribution with such an
    entry point is written into `scratch` first.
    """
    os.environ.update(_CPU_ENVIRONMENT, FLASHINFER_WORKSPACE_BASE=str(scratch))
    dist_info = scratch / "plugins" / "mtpcheck_host-1.dist-info"
    dist_info.mkdir(parents=True)
    (dist_info / "METADATA").write_text("Metadata-Version: 2.1\nName: mtpcheck-host\nVersion: 1\n")
    (dist_info / "entry_points.txt").write_text(
        f"[vllm.platform_plugins]\nmtpcheck = {__name__}:{platform_plugin.__name__}\n"
    )
    sys.path.append(str(dist_info.parent))
    vllm = _import(scratch)
    module_with("vllm.v1.worker.cpu.shm", "fake_pin_memory")
    from mtpcheck._internal.worker.engines.vllm.graphs import as_one_kernel
    from mtpcheck._internal.worker.kernels.triton import launch

    launch.install(as_one_kernel)
    # vLLM inspects each model class in a new interpreter, to keep CUDA out of this one. Here that
    # would cost a whole second import, without the platform above.
    registry = module_with("vllm.model_executor.models.registry", "_run_in_subprocess")
    overwrite(
        registry, "_run_in_subprocess", lambda inspect: inspect(), "subprocess", "cloudpickle"
    )
    return vllm


def stand_in_for_operators() -> None:
    """Replace the GPU's arithmetic kernels and CUDA graphs with their stand-ins."""
    for module in ("operators", "graphs"):
        importlib.import_module(f"mtpcheck._internal.worker.engines.vllm.{module}").install()


def is_due_to_missing_gpu(error: Exception) -> bool:
    """Say whether an error comes from a GPU feature that has no stand-in yet.

    The evidence is the error's message, the file that raised it, the module of the object that
    lacked an attribute, and the condition under which a missing name is imported.
    """
    if os.environ.get("VLLM_PLUGINS") != "mtpcheck":
        return False
    innermost = traceback.extract_tb(error.__traceback__)[-1].filename
    if isinstance(error, NameError) and error.name in _imported_only_for_a_gpu(innermost):
        return True
    innermost = re.sub(r".*/(site-packages/|(?=vllm/))", "", innermost)
    owner_module = type(getattr(error, "obj", None)).__module__
    evidence = f"{error}\n{innermost}\n{owner_module}"
    return bool(_MENTIONS_GPU.search(evidence))


def _imported_only_for_a_gpu(filename: str) -> set[str]:
    """Return the names that a module imports inside a test for a GPU or for a GPU's library."""
    module = ast.parse("".join(linecache.getlines(filename)))
    return {
        node.asname or node.name
        for test in module.body
        if isinstance(test, ast.If) and _TESTS_FOR_A_GPU.search(ast.unparse(test.test))
        for statement in test.body
        for node in ast.walk(statement)
        if isinstance(node, ast.alias)
    }


@contextmanager
def gpu_errors_as_unsupported() -> Iterator[None]:
    """Turn an error that comes from the lack of a GPU into `UnsupportedError`, and no finding."""
    try:
        yield
    except Exception as error:
        if not is_due_to_missing_gpu(error):
            raise
        message = f"this vLLM needs more of a GPU than the stand-ins give: {error!r:.300}"
        raise UnsupportedError(message) from error


def init_single_process_groups(scratch: Path) -> None:
    """Make the process groups that a model runner needs. A vLLM config must be current."""
    from vllm.distributed import ensure_model_parallel_initialized, init_distributed_environment
    from vllm.platforms import current_platform

    address = (scratch / "rendezvous").as_uri()
    init_distributed_environment(1, 0, address, 0, current_platform.dist_backend)
    ensure_model_parallel_initialized(1, 1)
