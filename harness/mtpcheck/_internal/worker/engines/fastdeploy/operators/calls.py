"""A stand-in as FastDeploy calls it. It refuses what the compiled operator would refuse."""

import importlib
import typing
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import paddle

from mtpcheck._internal.worker.engines.fastdeploy.operators.registry import (
    STAND_INS,
    Layout,
    StandIn,
)
from mtpcheck._internal.worker.engines.fastdeploy.operators.source import Declared, Kernels
from mtpcheck._internal.worker.engines.fastdeploy.operators.tensors import (
    copied,
    name_of,
    shared,
    to_tensor,
)
from mtpcheck._internal.worker.engines.protocol import OperatorError, UnsupportedError

_STAGES = (
    "inputs",
    "layers",
    "sampling",
    "verification",
    "status",
    "drafting",
    "logprobs",
    "output",
)
_TAKES: dict[str, Callable[[Any], bool]] = {
    "tensor": lambda value: isinstance(value, paddle.Tensor),
    "optional tensor": lambda value: value is None or isinstance(value, paddle.Tensor),
    "array": lambda value: isinstance(value, np.ndarray),
    "string": lambda value: isinstance(value, str),
    "bool": lambda value: value is None or hasattr(value, "__bool__"),
    "float": lambda value: hasattr(value, "__float__"),
    "int": lambda value: hasattr(value, "__index__"),
}


def operators(kernels: Kernels, doubts: set[str]) -> Iterator["Operator"]:
    for stage in _STAGES:
        importlib.import_module(f"{__package__}.{stage}")
    return (Operator(name, kernels, doubts) for name in STAND_INS)


class Operator:
    """Each call adds to `doubts` if the tree's C++ is not what the stand-in follows."""

    def __init__(self, name: str, kernels: Kernels, doubts: set[str]) -> None:
        self.__name__, self._kernels, self._doubts = name, kernels, doubts
        self._versions = STAND_INS[name]
        self.transport = self._versions[0].transport

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.doubt:
            self._doubts.add(self.doubt)
        values = self._bind(args, kwargs)
        arrays, copies = list(values), []
        for at, layout in self._layouts:
            if (tensor := values[at]) is None:
                continue
            dtype = name_of(tensor.dtype)
            if layout.dtype not in (None, dtype):
                self._fail(f"reads argument {at + 1} as {layout.dtype}, and it is {tensor.dtype}")
            if (array := shared(tensor, dtype)) is None:
                array = copied(tensor)
                copies.append((tensor, array, array.copy()))
            arrays[at] = array.reshape(-1) if layout.flat else array
        try:
            result = self._stand_in.function(*arrays)
        except (IndexError, ValueError) as error:
            self._fail(f"cannot work on these tensors: {error}")
        for tensor, array, before in copies:
            if not np.array_equal(array, before, equal_nan=array.dtype.kind == "f"):
                tensor[:] = to_tensor(array, tensor).to(tensor.place)
        return _returned(result, values, arrays)

    def read_source(self) -> None:
        """Read the operator's C++ now, and not at its first call."""
        with suppress(UnsupportedError):  # The first call raises it again.
            _ = self.doubt, self._layouts

    @cached_property
    def doubt(self) -> str | None:
        sources = self._stand_in.sources
        if self._stand_in.trivial and self._kernels.digest(sources) is None:
            return None
        return self._kernels.doubt(self.__name__, sources)

    @cached_property
    def _declared(self) -> Declared | None:
        return self._kernels.declared(self.__name__, self._versions[0].sources[0])

    @cached_property
    def _stand_in(self) -> StandIn:
        if self._declared is None:
            return self._versions[0]
        count = len(self._declared.signature.positional)
        for version in self._versions:
            if version.arity == count:
                return version
        raise UnsupportedError(
            f"{self.__name__} now has {count} parameters ({self._declared.place}), "
            f"and its stand-in has {self._versions[0].arity}"
        )

    @cached_property
    def _layouts(self) -> list[tuple[int, Layout]]:
        function = self._stand_in.function
        hints = typing.get_type_hints(function, include_extras=True)
        names = function.__code__.co_varnames[: function.__code__.co_argcount]
        found = [(at, _layout(hints[name])) for at, name in enumerate(names)]
        return [(at, layout) for at, layout in found if layout]

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        declared = self._declared
        if declared is None:
            values = [*args, *kwargs.values()]
            if len(values) != self._stand_in.arity:
                self._fail(f"is given {len(values)} arguments, not {self._stand_in.arity}")
            return values
        names = declared.signature.positional
        if not kwargs and len(args) == len(names):
            return self._checked(list(args), declared)
        by_name = names[max(len(args), declared.signature.positional_only) :]
        if unknown := sorted(set(kwargs) - set(by_name)):
            raise self._refusal(f"takes no keyword '{unknown[0]}' here")
        if len(args) + len(kwargs) != len(names):
            raise self._refusal(f"takes {len(names)} arguments, not {len(args) + len(kwargs)}")
        return self._checked([*args, *(kwargs[name] for name in by_name)], declared)

    def _checked(self, values: list[Any], declared: Declared) -> list[Any]:
        names = declared.signature.positional
        for name, kind, value in zip(names, declared.kinds, values, strict=False):
            if kind == "tensor" and type(value) is paddle.Tensor:  # the usual case, quickly
                continue
            if kind and not _TAKES[kind](value):
                raise self._refusal(f"needs '{name}' as {kind}, not {type(value).__name__}")
        return values

    def _refusal(self, what: str) -> OperatorError:
        """The declaration is this tree's own, so a refusal holds whatever the hash."""
        assert self._declared is not None
        return OperatorError(f"{self.__name__}() {what}; it is declared at {self._declared.place}")

    def _fail(self, what: str) -> typing.NoReturn:
        if self.doubt:
            raise UnsupportedError(f"{self.doubt}, and the stand-in {what}")
        raise OperatorError(f"{self.__name__}() {what}")


def _layout(hint: Any) -> Layout | None:
    for option in (hint, *typing.get_args(hint)):
        for mark in getattr(option, "__metadata__", ()):
            if isinstance(mark, Layout):
                return mark
    return None


def _returned(result: Any, values: list[Any], arrays: list[Any]) -> Any:
    """An array that was an argument comes back as the tensor that it was."""
    if isinstance(result, tuple):
        return [_returned(part, values, arrays) for part in result]
    if not isinstance(result, np.ndarray):
        return result
    for value, array in zip(values, arrays, strict=True):
        if array is result:
            return value
    return to_tensor(result, values[0] if isinstance(values[0], paddle.Tensor) else None)
