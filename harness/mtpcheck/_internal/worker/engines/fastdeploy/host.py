"""Imports FastDeploy, either on a GPU or on the host (the CPU) with nothing compiled.

On the host, FastDeploy is told that its platform is CUDA, so that it takes the code paths that it
takes in production. Its tensors live in host memory, and its compiled operators are replaced by the
NumPy functions in `operators`.
"""

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import os
import sys
import types
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from mtpcheck._internal.worker.engines.definitions import replace_everywhere
from mtpcheck._internal.worker.engines.fastdeploy import device
from mtpcheck._internal.worker.engines.protocol import UnsupportedError
from mtpcheck._internal.worker.trace import TRACE

if TYPE_CHECKING:
    from mtpcheck._internal.worker.engines.fastdeploy.operators.calls import Operator

_STAND_INS_ON_ANY_DEVICE = (
    "the API server, its tokenizer and its queues: requests go straight to the scheduler",
    "processes, threads and shared memory: scheduler, runner and token processor take turns",
    "the operators that send and fetch a step's output, and their message queue: a list",
)
_STAND_INS_ON_CPU = (
    "the device: the platform says CUDA, and tensors live on the host",
    "CUDA events and pinned memory: no-ops",
    "Triton and DeepGEMM: modules that import, and refuse to run",
    "Paddle's fused_rms_norm, fused_bias_act and top_p_sampling, and Triton's rank kernel: NumPy",
    "assigning an empty tensor, which Paddle's CPU kernel refuses: a no-op",
)
_OPERATORS_MODULE = "fastdeploy.model_executor.ops.gpu"


@dataclass(frozen=True)
class Host:
    """The imported FastDeploy package, and what has been replaced in it."""

    module: Any
    on_gpu: bool
    #: What has been replaced, in words for the report.
    stand_ins: tuple[str, ...]
    #: The stand-ins that have replaced compiled operators.
    operators: Sequence["Operator"]


def import_on_host(scratch: Path) -> Host:
    """Import FastDeploy on the CPU, with stand-ins for the device and the compiled operators."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    fastdeploy = _import_quietly(scratch)
    device.stand_in_for_device()
    missing = [name for name in ("triton", "deep_gemm") if not importlib.util.find_spec(name)]
    sys.meta_path.insert(0, _CompiledModules((_OPERATORS_MODULE, *missing)))
    replaced = _replace_operators(fastdeploy, everything=True)
    names = ", ".join(sorted(operator.__name__ for operator in replaced))
    compiled = f"compiled operators, as NumPy functions (any other refuses to run): {names}"
    return Host(
        fastdeploy, False, (*_STAND_INS_ON_ANY_DEVICE, *_STAND_INS_ON_CPU, compiled), replaced
    )


def import_on_gpu(scratch: Path) -> Host:
    """Import FastDeploy with its own kernels. Only the operators that send output are replaced."""
    import paddle

    if not (paddle.is_compiled_with_cuda() and paddle.device.cuda.device_count()):
        raise UnsupportedError("--device gpu needs paddlepaddle-gpu and a GPU that it can see")
    paddle.device.set_device("gpu:0")
    fastdeploy = _import_quietly(scratch)
    if not hasattr(importlib.import_module(_OPERATORS_MODULE), "draft_model_update"):
        raise UnsupportedError("--device gpu needs a FastDeploy whose operators are compiled")
    return Host(
        fastdeploy, True, _STAND_INS_ON_ANY_DEVICE, _replace_operators(fastdeploy, everything=False)
    )


def _import_quietly(scratch: Path) -> Any:
    """Import FastDeploy with telemetry off, and with loopback as its IP address.

    Its logs and metrics go into `scratch`.
    """
    (scratch / "metrics").mkdir()
    os.environ.update(
        DO_NOT_TRACK="1",
        FD_TRACE="off",
        FD_LOG_DIR=str(scratch / "log"),
        PROMETHEUS_MULTIPROC_DIR=str(scratch / "metrics"),
    )
    fastdeploy: Any = importlib.import_module("fastdeploy")
    replace_everywhere("fastdeploy.utils", "get_host_ip", lambda: "127.0.0.1")
    device.stand_in_for_processes()
    return fastdeploy


def _replace_operators(fastdeploy: Any, everything: bool) -> list["Operator"]:
    """Install all stand-ins, or only those for the output queue, and return those installed."""
    from mtpcheck._internal.worker.engines.fastdeploy.operators.calls import operators
    from mtpcheck._internal.worker.engines.fastdeploy.operators.source import Kernels

    kernels = Kernels(Path(fastdeploy.__path__[0]))
    replacements = {
        operator.__name__: operator
        for operator in operators(kernels, TRACE.doubts)
        if everything or operator.transport
    }
    vars(importlib.import_module(_OPERATORS_MODULE)).update(replacements)
    return list(replacements.values())


class _CompiledPlaceholder:
    """Takes the place of any attribute of a compiled module.

    It can be imported, and Triton's can be used as a decorator. Running it raises UnsupportedError.
    """

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, name: str) -> "_CompiledPlaceholder":
        if name.startswith("__"):
            raise AttributeError(name)
        return _CompiledPlaceholder(f"{self.__name__}.{name}")

    def __call__(self, *args: Any, **kwargs: Any) -> "_CompiledPlaceholder":
        # FastDeploy calls Triton's decorators and settings at import, so those calls must work.
        # A Triton kernel is launched as `kernel[grid](...)`, which `__getitem__` refuses.
        if not self.__name__.startswith("triton"):
            self._refuse()
        return self

    def _refuse(self, *operands: object) -> NoReturn:
        raise UnsupportedError(f"{self.__name__} is compiled, and has no stand-in")

    # Launching a kernel, or computing with the result of a call, would need the real code.
    __getitem__ = __index__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _refuse


class _CompiledModules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """An import hook that makes these packages importable, with placeholders as their contents."""

    def __init__(self, packages: tuple[str, ...]) -> None:
        self._packages = packages

    def find_spec(self, name: str, *args: Any, **kwargs: Any) -> Any:
        if any(f"{name}.".startswith(f"{package}.") for package in self._packages):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        module.__path__ = [os.devnull]  # FastDeploy builds file names from the path.
        vars(module)["__getattr__"] = _CompiledPlaceholder(module.__name__).__getattr__
