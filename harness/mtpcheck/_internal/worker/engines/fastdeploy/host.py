"""Imports FastDeploy: on a GPU, or with nothing compiled and its CUDA paths on the host."""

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
from unittest import mock

from mtpcheck._internal.worker.engines.protocol import UnsupportedError
from mtpcheck._internal.worker.trace import TRACE

if TYPE_CHECKING:
    from mtpcheck._internal.worker.engines.fastdeploy.operators.calls import Operator

_EVERYWHERE = (
    "the API server, its tokenizer and its queues: requests go straight to the scheduler",
    "processes, threads and shared memory: scheduler, runner and token processor take turns",
    "the operators that send and fetch a step's output, and their message queue: a list",
)
_ON_HOST = (
    "the device: the platform says CUDA, and tensors live on the host",
    "CUDA events and pinned memory: no-ops",
    "Triton and DeepGEMM: modules that import, and refuse to run",
    "Paddle's fused_rms_norm, fused_bias_act and top_p_sampling, and Triton's rank kernel: NumPy",
    "assigning an empty tensor, which Paddle's CPU kernel refuses: a no-op",
)
_OPERATORS = "fastdeploy.model_executor.ops.gpu"


@dataclass(frozen=True)
class Host:
    """FastDeploy as this process has it."""

    module: Any
    on_gpu: bool
    stand_ins: tuple[str, ...]
    #: The stand-ins that have replaced compiled operators.
    operators: Sequence["Operator"]


def import_on_host(scratch: Path) -> Host:
    """Import FastDeploy with nothing compiled."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    fastdeploy = _import_quietly(scratch)
    _stand_in_for_device()
    missing = [name for name in ("triton", "deep_gemm") if not importlib.util.find_spec(name)]
    sys.meta_path.insert(0, _CompiledModules((_OPERATORS, *missing)))
    replaced = _replace_operators(fastdeploy, everything=True)
    names = ", ".join(sorted(operator.__name__ for operator in replaced))
    compiled = f"compiled operators, as NumPy functions (any other refuses to run): {names}"
    return Host(fastdeploy, False, (*_EVERYWHERE, *_ON_HOST, compiled), replaced)


def import_on_gpu(scratch: Path) -> Host:
    """Import FastDeploy with its own kernels."""
    import paddle

    if not (paddle.is_compiled_with_cuda() and paddle.device.cuda.device_count()):
        raise UnsupportedError("--device gpu needs paddlepaddle-gpu and a GPU that it can see")
    paddle.device.set_device("gpu:0")
    fastdeploy = _import_quietly(scratch)
    if not hasattr(importlib.import_module(_OPERATORS), "draft_model_update"):
        raise UnsupportedError("--device gpu needs a FastDeploy whose operators are compiled")
    return Host(fastdeploy, True, _EVERYWHERE, _replace_operators(fastdeploy, everything=False))


def _import_quietly(scratch: Path) -> Any:
    """Logs and metrics go into `scratch`, nothing is reported, and the address is loopback."""
    (scratch / "metrics").mkdir()
    os.environ.update(
        DO_NOT_TRACK="1",
        FD_TRACE="off",
        FD_LOG_DIR=str(scratch / "log"),
        PROMETHEUS_MULTIPROC_DIR=str(scratch / "metrics"),
    )
    fastdeploy: Any = importlib.import_module("fastdeploy")
    fastdeploy.utils.get_host_ip = fastdeploy.config.get_host_ip = lambda: "127.0.0.1"
    _stand_in_for_processes()
    return fastdeploy


def _replace_operators(fastdeploy: Any, everything: bool) -> list["Operator"]:
    from mtpcheck._internal.worker.engines.fastdeploy.operators.calls import operators
    from mtpcheck._internal.worker.engines.fastdeploy.operators.source import Kernels

    kernels = Kernels(Path(fastdeploy.__path__[0]))
    chosen = {o.__name__: o for o in operators(kernels, TRACE.doubts) if everything or o.transport}
    vars(importlib.import_module(_OPERATORS)).update(chosen)
    return list(chosen.values())


def _stand_in_for_processes() -> None:
    """One worker needs no process group."""
    from paddle import distributed
    from paddle.distributed import fleet
    from paddle.distributed.fleet.base import topology

    distributed.new_group = distributed.get_group = lambda *ranks: None
    alone = mock.Mock()
    alone.get_model_parallel_rank.return_value = 0
    alone.get_model_parallel_world_size.return_value = 1
    topology._HYBRID_PARALLEL_GROUP = fleet.fleet._hcg = alone
    fleet.fleet._user_defined_strategy = fleet.DistributedStrategy()


def _stand_in_for_device() -> None:
    import paddle
    from fastdeploy import platforms

    from mtpcheck._internal.worker.engines.fastdeploy.operators import framework

    platform = platforms.current_platform
    platform.__class__ = platforms.CUDAPlatform
    platform.is_cuda = platform.is_cuda_alike = platform.available = lambda: True
    hopper = types.SimpleNamespace(major=9, minor=0, multi_processor_count=132, name="host")
    paddle.device.get_device_properties = lambda *device: hopper
    paddle.device.cuda.get_device_properties = lambda *device: hopper
    paddle.device.cuda.Event = paddle.device.cuda.create_event = _Event
    paddle.Tensor.pin_memory = paddle.Tensor.cuda = lambda tensor, *where: tensor
    paddle.device.empty_cache = paddle.device.cuda.empty_cache = lambda: None
    paddle.device.synchronize = lambda *device: None
    paddle.incubate.nn.functional.fused_rms_norm = framework.fused_rms_norm
    paddle.incubate.nn.functional.fused_bias_act = framework.fused_bias_act
    paddle.Tensor.__setitem__ = framework.allowing_nothing(paddle.Tensor.__setitem__)
    paddle.tensor.top_p_sampling = framework.top_p_sampling


class _Event:
    """On the host, all work is done by the time that a call returns."""

    def record(self, *stream: object) -> None: ...

    def synchronize(self) -> None: ...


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

    def _refuse(self, *operands: object) -> NoReturn:
        raise UnsupportedError(f"{self.__name__} is compiled, and has no stand-in")

    # To launch it, or to reckon with what it gave, is to run it.
    __getitem__ = __index__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _refuse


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
