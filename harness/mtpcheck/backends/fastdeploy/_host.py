"""Makes a FastDeploy checkout, with nothing compiled, take its CUDA paths on the host."""

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import os
import sys
import types
from pathlib import Path
from typing import Any, NoReturn

from mtpcheck.backends._base import UnsupportedError

STAND_INS = (
    "the device: the platform says CUDA, and tensors live on the host",
    "CUDA events and pinned memory: no-ops",
    "Triton and DeepGEMM: modules that import, and refuse to run",
    "compiled operator custom_numpy_to_tensor: a copy on the host; all others refuse to run",
)

_OPERATORS = "fastdeploy.model_executor.ops.gpu"


def import_on_host(scratch: Path) -> Any:
    """Import FastDeploy, with its logs and metrics in `scratch` and its address on loopback."""
    (scratch / "metrics").mkdir()
    os.environ.update(
        CUDA_VISIBLE_DEVICES="",
        FD_LOG_DIR=str(scratch / "log"),
        PROMETHEUS_MULTIPROC_DIR=str(scratch / "metrics"),
    )
    fastdeploy: Any = importlib.import_module("fastdeploy")
    fastdeploy.utils.get_host_ip = fastdeploy.config.get_host_ip = lambda: "127.0.0.1"
    _stand_in_for_device()
    missing = [name for name in ("triton", "deep_gemm") if not importlib.util.find_spec(name)]
    sys.meta_path.insert(0, _CompiledModules((_OPERATORS, *missing)))
    operators: Any = importlib.import_module(_OPERATORS)
    operators.custom_numpy_to_tensor = _copy_from_numpy
    return fastdeploy


def _stand_in_for_device() -> None:
    import paddle
    from fastdeploy import platforms

    platform = platforms.current_platform
    platform.__class__ = platforms.CUDAPlatform
    platform.is_cuda = platform.is_cuda_alike = platform.available = lambda: True
    hopper = types.SimpleNamespace(major=9, minor=0, multi_processor_count=132, name="host")
    paddle.device.get_device_properties = lambda *device: hopper
    paddle.device.cuda.get_device_properties = lambda *device: hopper
    paddle.device.cuda.Event = paddle.device.cuda.create_event = _Event
    paddle.Tensor.pin_memory = lambda tensor, *blocking: tensor


class _Event:
    """On the host, all work is done by the time that a call returns."""

    def record(self, *stream: object) -> None: ...

    def synchronize(self) -> None: ...


def _copy_from_numpy(source: Any, target: Any) -> Any:
    import paddle

    target.copy_(paddle.to_tensor(source).reshape(target.shape), False)
    return target


class _Refusal:
    """Anything inside a compiled module. It may be named, and used as a decorator; not run."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, name: str) -> "_Refusal":
        if name.startswith("__"):
            raise AttributeError(name)
        return _Refusal(f"{self.__name__}.{name}")

    def __call__(self, *args: Any, **kwargs: Any) -> "_Refusal":
        # Triton's decorators and settings are called at import. Its kernels are launched by index.
        if not self.__name__.startswith("triton"):
            self._refuse()
        return self

    def __getitem__(self, grid: object) -> NoReturn:
        self._refuse()

    def _refuse(self) -> NoReturn:
        raise UnsupportedError(f"{self.__name__} is compiled, and has no stand-in")


class _CompiledModules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, packages: tuple[str, ...]) -> None:
        self._packages = packages

    def find_spec(self, name: str, *args: Any, **kwargs: Any) -> Any:
        if any(f"{name}.".startswith(f"{package}.") for package in self._packages):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        module.__path__ = [os.devnull]  # FastDeploy makes file names from it
        vars(module)["__getattr__"] = _Refusal(module.__name__).__getattr__
