"""vLLM's two designs of GPU model runner, and which of them a release has."""

import importlib
import os
from pathlib import Path
from typing import Any

#: By the names that vLLM gives them. In the first, rows move; in the second they stay.
MODULES = {"v1": "vllm.v1.worker.gpu_model_runner", "v2": "vllm.v1.worker.gpu.model_runner"}
_SWITCH = "VLLM_USE_V2_MODEL_RUNNER"


def present() -> list[str]:
    root = Path(importlib.import_module("vllm").__path__[0]).parent
    return [n for n, m in MODULES.items() if (root / f"{m.replace('.', '/')}.py").is_file()]


def select(runner: str) -> None:
    """vLLM reads its switch whenever it asks, so this must precede any use of that runner."""
    value = str(int(runner == "v2"))
    if os.environ.get(_SWITCH) != value:
        os.environ[_SWITCH] = value
        importlib.import_module("vllm.envs").disable_envs_cache()


def chosen_by(config: Any) -> str:
    return "v2" if getattr(config, "use_v2_model_runner", "v1" not in present()) else "v1"


def runner_class(runner: str) -> Any:
    return importlib.import_module(MODULES[runner]).GPUModelRunner
