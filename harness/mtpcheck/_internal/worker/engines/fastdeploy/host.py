"""Imports FastDeploy, either on a GPU or on the host (the CPU) with nothing compiled.

On the host, FastDeploy is told that its platform is CUDA, so that it takes the code paths that it
takes in production. Its tensors live in host memory, and its compiled operators are interpreted or
stood in for, as `operators` describes.
"""

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import logging
import os
import sys
import types
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from mtpcheck._internal.worker.engines.definitions import replace_everywhere
from mtpcheck._internal.worker.engines.fastdeploy import device
from mtpcheck._internal.worker.engines.fastdeploy.operators.registry import STAND_INS
from mtpcheck._internal.worker.engines.protocol import UnsupportedError

if TYPE_CHECKING:
    from mtpcheck._internal.worker.engines.fastdeploy.operators.catalogue import Catalogue

_STAND_INS_ON_ANY_DEVICE = (
    "the API server, its tokenizer and its queues: requests go straight to the scheduler",
    "processes, threads and shared memory: scheduler, runner and token processor take turns",
    "the operators that send and fetch a step's output, and their message queue: a list",
)
_STAND_INS_ON_CPU = (
    "the device: the platform says CUDA, and tensors live on the host",
    "CUDA: the checkout's own kernels are interpreted in lockstep, without cuRAND's numbers",
    "float32 in a kernel that only moves 16-bit floats: two of those for each",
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
    operators: "Catalogue"


def import_on_host(scratch: Path) -> Host:
    """Import FastDeploy on the CPU, with a stand-in for the device and interpreted operators."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    fastdeploy = _import_quietly(scratch)
    device.stand_in_for_device()
    catalogue = _catalogue(fastdeploy)
    missing = [name for name in ("triton", "deep_gemm") if not importlib.util.find_spec(name)]
    sys.meta_path.insert(0, _CompiledModules((_OPERATORS_MODULE, *missing), catalogue))
    stand_ins = (*_STAND_INS_ON_ANY_DEVICE, *_STAND_INS_ON_CPU, *catalogue.stand_ins())
    return Host(fastdeploy, False, stand_ins, catalogue)


def import_on_gpu(scratch: Path) -> Host:
    """Import FastDeploy with its own kernels. Only the operators that send output are replaced."""
    import paddle

    if not (paddle.is_compiled_with_cuda() and paddle.device.cuda.device_count()):
        raise UnsupportedError("--device gpu needs paddlepaddle-gpu and a GPU that it can see")
    paddle.device.set_device("gpu:0")
    fastdeploy = _import_quietly(scratch)
    compiled, catalogue = importlib.import_module(_OPERATORS_MODULE), _catalogue(fastdeploy)
    if not hasattr(compiled, "draft_model_update"):
        raise UnsupportedError("--device gpu needs a FastDeploy whose operators are compiled")
    for name, stand_in in STAND_INS.items():
        if stand_in.transport:
            setattr(compiled, name, catalogue.operator(name))
    return Host(fastdeploy, True, _STAND_INS_ON_ANY_DEVICE, catalogue)


def _catalogue(fastdeploy: Any) -> "Catalogue":
    """Its module imports Paddle, which must first see the environment that has been set for it."""
    from mtpcheck._internal.worker.engines.fastdeploy.operators.catalogue import Catalogue

    return Catalogue(Path(fastdeploy.__path__[0]))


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
    if os.environ.get("FD_DEBUG", "0") == "0":
        logging.disable(logging.INFO)  # Each engine and each request would log a dozen lines.
    importlib.import_module("paddle").set_grad_enabled(False)  # As FastDeploy's worker does.
    return fastdeploy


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
        raise UnsupportedError(f"{self.__name__} is compiled, and its source is not at hand")

    # Launching a kernel, or computing with the result of a call, would need the real code.
    __getitem__ = __index__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _refuse


class _CompiledModules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """An import hook that makes these packages importable, with operators or placeholders."""

    def __init__(self, packages: tuple[str, ...], catalogue: "Catalogue") -> None:
        self._packages, self._catalogue = packages, catalogue

    def find_spec(self, name: str, *args: Any, **kwargs: Any) -> Any:
        if any(f"{name}.".startswith(f"{package}.") for package in self._packages):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        module.__path__ = [os.devnull]  # FastDeploy builds file names from the path.
        placeholder = _CompiledPlaceholder(module.__name__)

        def find(name: str) -> Any:
            has_operators = module.__name__ == _OPERATORS_MODULE
            return (has_operators and self._catalogue.operator(name)) or getattr(placeholder, name)

        vars(module)["__getattr__"] = find
