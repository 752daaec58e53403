"""Finds and selects vLLM's two GPU model runners, v1 and v2."""

import importlib
import os
from typing import Any

from mtpcheck._internal.worker.engines.definitions import (
    files_defining,
    find,
    module_name,
    package_folder,
)
from mtpcheck._internal.worker.engines.protocol import UnsupportedError
from mtpcheck._internal.worker.engines.reflection import member

#: Each runner's usual module. v1 moves requests between rows, and in v2 a request keeps its row.
_MODULES = {"v1": "vllm.v1.worker.gpu_model_runner", "v2": "vllm.v1.worker.gpu.model_runner"}
_SWITCH_VARIABLE = "VLLM_USE_V2_MODEL_RUNNER"


def present() -> dict[str, str]:
    """Return the module of each runner that this release has, without importing it."""
    package = package_folder("vllm")
    found = {
        name: module
        for name, module in _MODULES.items()
        if (package.parent / f"{module.replace('.', '/')}.py").is_file()
    }
    if len(found) < len(_MODULES):
        # Some releases have only one runner, so this search is kept to the folder that holds both.
        for path in files_defining(package / "v1", "GPUModelRunner"):
            # Both classes have this name, and only v1 condenses its rows.
            name = "v1" if b".condense()" in path.read_bytes() else "v2"
            module = module_name(package, path)
            if found.setdefault(name, module) not in (module, _MODULES[name]):
                raise UnsupportedError(f"the {name} runner may be in {found[name]} or in {module}")
    return dict(sorted(found.items()))


def select(runner: str) -> None:
    """Make vLLM use this runner.

    vLLM reads its environment variable each time it needs to know, so call this before any use of
    the runner.
    """
    value = str(int(runner == "v2"))
    if os.environ.get(_SWITCH_VARIABLE) != value:
        os.environ[_SWITCH_VARIABLE] = value
        find("vllm.envs", "disable_envs_cache")()


def chosen_by(config: Any) -> str:
    """Return the runner that vLLM uses with this config."""
    return "v2" if getattr(config, "use_v2_model_runner", "v1" not in present()) else "v1"


def runner_class(runner: str) -> Any:
    module = importlib.import_module(present().get(runner, _MODULES[runner]))
    return member(module, "GPUModelRunner", "execute_model", "load_model")
