"""A stand-in for CUDA graphs on the CPU.

As on a GPU, a replay runs none of the engine's Python. It repeats the captured operators on the
same memory, and every Python number keeps the value that it had during the capture.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from mtpcheck._internal.worker.engines.definitions import module_with
from mtpcheck._internal.worker.engines.protocol import OperatorError
from mtpcheck._internal.worker.engines.reflection import overwrite

_ON_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_capturing: list["Graph"] = []


def _tensors(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def _refill(outputs: list[torch.Tensor], compute: Callable[[], Any]) -> None:
    """Run an operator again, and copy its results into the tensors that it first returned."""
    fresh = compute()
    for old, new in zip(outputs, [fresh] if torch.is_tensor(fresh) else fresh, strict=True):
        old.copy_(new)


def _blaming_caller(call: Callable[[], Any]) -> Callable[[], Any]:
    """Make a bad index in a replay the engine's error, which names the line that was captured."""
    frame = sys._getframe()
    while frame.f_back and not frame.f_globals.get("__name__", "").startswith("vllm."):
        frame = frame.f_back
    place = f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"

    def replay() -> Any:
        try:
            return call()
        except IndexError as error:
            raise OperatorError(f"{error}, in the operator of {place}") from error

    return replay


class Graph(TorchDispatchMode):
    """Replaces `torch.cuda.CUDAGraph`. It records every ATen call but those that make views."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: list[Callable[[], Any]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.namespace != "aten":
            # vLLM's custom operators read the forward context in Python, which a replay must not
            # do. So the ATen calls within them are recorded instead.
            with self:
                return func.redispatch(_ON_CPU, *args, **kwargs)
        call = partial(func, *args, **kwargs)
        result = call()
        input_storages = {
            tensor.untyped_storage().data_ptr() for tensor in _tensors((args, kwargs))
        }
        outputs = _tensors(result)
        if func._schema.is_mutable:
            self.calls.append(_blaming_caller(call))
        elif any(out.untyped_storage().data_ptr() not in input_storages for out in outputs):
            self.calls.append(partial(_refill, outputs, _blaming_caller(call)))
        return result

    @torch.inference_mode()
    def replay(self) -> None:
        for call in self.calls:
            call()

    def reset(self) -> None:
        self.calls.clear()


@contextmanager
def capture(graph: Graph, *args: Any, **kwargs: Any) -> Iterator[None]:
    """Record operators into `graph`, as `torch.cuda.graph` does."""
    _capturing.append(graph)
    try:
        with graph:
            yield
    finally:
        _capturing.pop()


def as_one_kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Wrap a function so that a graph records the call itself, and not the operators within.

    The function must write its results into its arguments.
    """

    @wraps(function)
    def launch(*args: Any, **kwargs: Any) -> None:
        if not _capturing:
            return function(*args, **kwargs)
        _capturing[-1].calls.append(partial(function, *args, **kwargs))
        with _disable_current_modes():
            return function(*args, **kwargs)

    return launch


def install() -> None:
    """Make vLLM capture and replay with this module's graphs."""
    patched: Any = torch.cuda
    patched.CUDAGraph, patched.graph = Graph, capture
    # This function needs a compiled operator, and only saves memory.
    cuda_graph = module_with("vllm.compilation.cuda_graph", "CUDAGraphWrapper")
    overwrite(cuda_graph, "weak_ref_tensors", lambda tensors: tensors)
