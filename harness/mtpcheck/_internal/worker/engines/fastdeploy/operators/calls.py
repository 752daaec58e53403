"""Makes a stand-in callable like its compiled operator, and refuses the same calls.

The arguments are checked against the declaration in the checkout's C++. The stand-in then gets
NumPy views of the tensors, so that it can write to them in place, as a kernel does.
"""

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
    dtype_name,
    shared,
    to_tensor,
)
from mtpcheck._internal.worker.engines.protocol import OperatorError, UnsupportedError

#: The modules that register stand-ins when they are imported.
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
#: For each kind of C++ parameter, whether the binding would accept a Python value.
_ACCEPTS: dict[str, Callable[[Any], bool]] = {
    "tensor": lambda value: isinstance(value, paddle.Tensor),
    "optional tensor": lambda value: value is None or isinstance(value, paddle.Tensor),
    "array": lambda value: isinstance(value, np.ndarray),
    "string": lambda value: isinstance(value, str),
    "bool": lambda value: value is None or hasattr(value, "__bool__"),
    "float": lambda value: hasattr(value, "__float__"),
    "int": lambda value: hasattr(value, "__index__"),
}


def operators(kernels: Kernels, doubts: set[str]) -> Iterator["Operator"]:
    """Return an `Operator` for each registered stand-in."""
    for stage in _STAGES:
        importlib.import_module(f"{__package__}.{stage}")
    return (Operator(name, kernels, doubts) for name in STAND_INS)


class Operator:
    """The callable that FastDeploy gets in place of one compiled operator.

    If the checkout's C++ differs from the C++ that the stand-in was written from, each call adds
    the reason to `doubts`.
    """

    def __init__(self, name: str, kernels: Kernels, doubts: set[str]) -> None:
        self.__name__, self._kernels, self._doubts = name, kernels, doubts
        self._versions = STAND_INS[name]
        self.transport = self._versions[0].transport

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.doubt:
            self._doubts.add(self.doubt)
        values = self._bind(args, kwargs)
        arrays, copies = list(values), []
        # A tensor that NumPy cannot view is copied, and written back if the stand-in changes it.
        for index, layout in self._layouts:
            if (tensor := values[index]) is None:
                continue
            dtype = dtype_name(tensor.dtype)
            if layout.dtype not in (None, dtype):
                self._fail(
                    f"reads argument {index + 1} as {layout.dtype}, and it is {tensor.dtype}"
                )
            if (array := shared(tensor, dtype)) is None:
                array = copied(tensor)
                copies.append((tensor, array, array.copy()))
            arrays[index] = array.reshape(-1) if layout.flat else array
        try:
            result = self._stand_in.function(*arrays)
        except (IndexError, ValueError) as error:
            self._fail(f"cannot work on these tensors: {error}")
        for tensor, array, before in copies:
            if not np.array_equal(array, before, equal_nan=array.dtype.kind == "f"):
                tensor[:] = to_tensor(array, tensor).to(tensor.place)
        return _to_result(result, values, arrays)

    def read_source(self) -> None:
        """Read the operator's C++ now, and not at its first call."""
        with suppress(UnsupportedError):  # The first call raises it again.
            _ = self.doubt, self._layouts

    @cached_property
    def doubt(self) -> str | None:
        """The reason why the stand-in may differ from the checkout's kernel, if there is one."""
        sources = self._kernels.follow_moves(self.__name__, self._stand_in.sources)
        if self._stand_in.trivial and self._kernels.digest(sources) is None:
            return None
        return self._kernels.doubt(self.__name__, sources)

    @cached_property
    def _declared(self) -> Declared | None:
        sources = self._kernels.follow_moves(self.__name__, self._versions[0].sources)
        return self._kernels.declared(self.__name__, sources[0])

    @cached_property
    def _stand_in(self) -> StandIn:
        """The version of the stand-in that has as many parameters as the declaration."""
        if self._declared is None:
            return self._versions[0]
        count = len(self._declared.signature.positional)
        for version in self._versions:
            if version.arity == count:
                return version
        raise UnsupportedError(
            f"{self.__name__} now has {count} parameters ({self._declared.location}), "
            f"and its stand-in has {self._versions[0].arity}"
        )

    @cached_property
    def _layouts(self) -> list[tuple[int, Layout]]:
        """The index and the layout of each tensor parameter that the stand-in reads or writes."""
        function = self._stand_in.function
        hints = typing.get_type_hints(function, include_extras=True)
        names = function.__code__.co_varnames[: function.__code__.co_argcount]
        layouts = [(index, _layout_of(hints[name])) for index, name in enumerate(names)]
        return [(index, layout) for index, layout in layouts if layout]

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """Return the arguments in declared order, or raise if the binding would refuse them."""
        declared = self._declared
        if declared is None:
            values = [*args, *kwargs.values()]
            if len(values) != self._stand_in.arity:
                self._fail(f"is given {len(values)} arguments, not {self._stand_in.arity}")
            return values
        names = declared.signature.positional
        if not kwargs and len(args) == len(names):
            return self._check_types(list(args), declared)
        keyword_names = names[max(len(args), declared.signature.positional_only) :]
        if unknown := sorted(set(kwargs) - set(keyword_names)):
            raise self._refusal(f"takes no keyword '{unknown[0]}' here")
        if len(args) + len(kwargs) != len(names):
            raise self._refusal(f"takes {len(names)} arguments, not {len(args) + len(kwargs)}")
        return self._check_types([*args, *(kwargs[name] for name in keyword_names)], declared)

    def _check_types(self, values: list[Any], declared: Declared) -> list[Any]:
        names = declared.signature.positional
        for name, kind, value in zip(names, declared.kinds, values, strict=False):
            if kind == "tensor" and type(value) is paddle.Tensor:  # a fast path
                continue
            if kind and not _ACCEPTS[kind](value):
                raise self._refusal(f"needs '{name}' as {kind}, not {type(value).__name__}")
        return values

    def _refusal(self, problem: str) -> OperatorError:
        """Make the error for a call that does not match the declaration.

        The declaration comes from the checkout itself, so the error is certain even if the kernel
        has changed.
        """
        assert self._declared is not None
        return OperatorError(
            f"{self.__name__}() {problem}; it is declared at {self._declared.location}"
        )

    def _fail(self, problem: str) -> typing.NoReturn:
        """Raise for a failure of the stand-in. The caller is blamed only if there is no doubt."""
        if self.doubt:
            raise UnsupportedError(f"{self.doubt}, and the stand-in {problem}")
        raise OperatorError(f"{self.__name__}() {problem}")


def _layout_of(hint: Any) -> Layout | None:
    """Find the `Layout` in a type annotation, which may be optional."""
    for option in (hint, *typing.get_args(hint)):
        for annotation in getattr(option, "__metadata__", ()):
            if isinstance(annotation, Layout):
                return annotation
    return None


def _to_result(result: Any, values: list[Any], arrays: list[Any]) -> Any:
    """Convert a stand-in's result to tensors. An argument comes back as its original tensor."""
    if isinstance(result, tuple):
        return [_to_result(part, values, arrays) for part in result]
    if not isinstance(result, np.ndarray):
        return result
    for value, array in zip(values, arrays, strict=True):
        if array is result:
            return value
    return to_tensor(result, values[0] if isinstance(values[0], paddle.Tensor) else None)
