"""Makes a stand-in callable like its compiled operator.

The call is bound to the declaration in the checkout's C++. The stand-in then gets NumPy views of
the tensors, so that it can write to them in place, as a kernel does.
"""

import inspect
import typing
from functools import cached_property
from typing import Any

import numpy as np
import paddle

from mtpcheck._internal.worker.engines.fastdeploy.operators.declared import Declared
from mtpcheck._internal.worker.engines.fastdeploy.operators.registry import STAND_INS, Layout
from mtpcheck._internal.worker.engines.fastdeploy.operators.tensors import (
    copied,
    dtype_name,
    shared,
    to_tensor,
)
from mtpcheck._internal.worker.engines.protocol import OperatorError, UnsupportedError


class StandInOperator:
    """The callable that FastDeploy gets in place of one compiled operator."""

    def __init__(self, name: str, declared: Declared | None) -> None:
        self.__name__, self._declared, self._stand_in = name, declared, STAND_INS[name]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        declared = self._declared
        values = declared.bind(args, kwargs) if declared else [*args, *kwargs.values()]
        code = self._stand_in.function.__code__
        count, takes_rest = code.co_argcount, declared and code.co_flags & inspect.CO_VARKEYWORDS
        if len(values) < count or (len(values) > count and not takes_rest):
            raise UnsupportedError(
                f"{self.__name__} now has {len(values)} parameters, and its stand-in has {count}"
            )
        names = declared.parameters[count:] if declared else ()
        values, rest = values[:count], dict(zip(names, values[count:], strict=True))
        arrays, copies = list(values), []
        # A tensor that NumPy cannot view is copied, and written back if the stand-in changes it.
        for index, layout, is_optional in self._layouts:
            if (tensor := values[index]) is None and is_optional:
                continue
            if not isinstance(tensor, paddle.Tensor):
                self._fail(f"needs argument {index + 1} as tensor, not {type(tensor).__name__}")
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
            result = self._stand_in.function(*arrays, **rest)
        except (IndexError, ValueError) as error:
            self._fail(f"cannot work on these tensors: {error}")
        for tensor, array, before in copies:
            if not np.array_equal(array, before, equal_nan=array.dtype.kind == "f"):
                tensor[:] = to_tensor(array, tensor).to(tensor.place)
        if isinstance(result, tuple) and declared and declared.output_count:
            if declared.output_count > len(result):
                raise UnsupportedError(f"{self.__name__} now has more outputs than its stand-in")
            result = result[: declared.output_count]  # Older commits lack the last ones.
        return _to_result(result, values, arrays)

    @cached_property
    def _layouts(self) -> list[tuple[int, Layout, bool]]:
        """The index and layout of each tensor that the stand-in uses, and if it is optional."""
        function = self._stand_in.function
        hints = typing.get_type_hints(function, include_extras=True)
        names = function.__code__.co_varnames[: function.__code__.co_argcount]
        return [
            (index, layout, type(None) in typing.get_args(hints[name]))
            for index, name in enumerate(names)
            if (layout := _layout_of(hints[name]))
        ]

    def _fail(self, problem: str) -> typing.NoReturn:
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
