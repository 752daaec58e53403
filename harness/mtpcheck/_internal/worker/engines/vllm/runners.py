"""Finds and selects vLLM's two GPU model runners, v1 and v2."""

import importlib
import os
from pathlib import Path
from typing import Any

#: Each runner's module. v1 moves requests between rows, and in v2 a request keeps its row.
MODULES = {"v1": "vllm.v1.worker.gpu_model_runner", "v2": "vllm.v1.worker.gpu.model_runner"}
_SWITCH_VARIABLE = "VLLM_USE_V2_MODEL_RUNNER"


def present() -> list[str]:
    """List the runners that this release has, without importing them."""
    root = Path(importlib.import_module("vllm").__path__[0]).parent
    return [
        name
        for name, module in MODULES.items()
        if (root / f"{module.replace('.', '/')}.py").is_file()
    ]


def select(runner: str) -> None:
    """Make vLLM use this runner.

    vLLM reads its environment variable each time it needs to know, so call this before any use of
    the runner.
    """
    value = str(int(runner == "v2"))
    if os.environ.get(_SWITCH_VARIABLE) != value:
        os.environ[_SWITCH_VARIABLE] = value
        importlib.import_module("vllm.envs").disable_envs_cache()


def chosen_by(config: Any) -> str:
    """Return the runner that vLLM uses with this config."""
    return "v2" if getattr(config, "use_v2_model_runner", "v1" not in present()) else "v1"


def runner_class(runner: str) -> Any:
    return importlib.import_module(MODULES[runner]).GPUModelRunner
