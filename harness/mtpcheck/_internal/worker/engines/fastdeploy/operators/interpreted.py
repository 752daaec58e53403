"""Calls an operator's own C++ through the CUDA interpreter, with Paddle's tensors as its memory."""

import ctypes
from collections.abc import Callable
from functools import cached_property, lru_cache
from operator import index
from typing import Any

import numpy as np
import paddle

from mtpcheck._internal.worker.engines.fastdeploy.operators.declared import Declared
from mtpcheck._internal.worker.engines.fastdeploy.operators.tensors import (
    RawMemory,
    dtype_name,
    tensor_from_bytes,
)
from mtpcheck._internal.worker.engines.protocol import OperatorError, UnsupportedError
from mtpcheck._internal.worker.kernels.cuda import numbers
from mtpcheck._internal.worker.kernels.cuda.faults import NotInterpretedError, ThrownError
from mtpcheck._internal.worker.kernels.cuda.functions import Function
from mtpcheck._internal.worker.kernels.cuda.library.tensors import DTYPES, Tensor, tensors_in
from mtpcheck._internal.worker.kernels.cuda.memory import Allocation
from mtpcheck._internal.worker.kernels.cuda.program import Program

_Converter = Callable[[Any, str], Any]
_ONLY_16_BITS = "how to compute in float32 with an operator that takes only 16-bit floats"


class InterpretedOperator:
    """The callable that FastDeploy gets in place of one compiled operator."""

    def __init__(self, declared: Declared, program: Program) -> None:
        self.__name__, self._declared, self._program = declared.declaration.name, declared, program
        #: Whether the C++ has refused float32, and taken the same bytes as bfloat16.
        self._takes_only_16_bits = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        values = self._declared.bind(args, kwargs)
        try:
            return self._call(values)
        except NotInterpretedError as error:
            raise UnsupportedError(f"{self.__name__} cannot run: {error}") from error
        except ThrownError as error:
            raise OperatorError(f"{self.__name__}() refuses its arguments: {error}") from None

    @property
    def parameter_kinds(self) -> list[str]:
        """Each parameter's type in words, such as "tensor" or "int"."""
        return [kind for kind, _ in self._converters]

    def _call(self, values: list[Any]) -> Any:
        if self._takes_only_16_bits:
            return self._run(values, in_pairs=True)
        try:
            return self._run(values, in_pairs=False)
        except ThrownError as refusal:
            # On a CPU the model computes in float32. An operator that only moves hidden states
            # moves each float32 just as well as two bfloat16s.
            if self._program.machine.memory.changes():
                raise
            try:
                result = self._run(values, in_pairs=True)
            except ThrownError:
                raise refusal from None
        self._takes_only_16_bits = True
        return result

    def _run(self, values: list[Any], in_pairs: bool) -> Any:
        arguments = []
        for name, (type_name, convert), value in zip(
            self._declared.parameters, self._converters, values, strict=True
        ):
            try:
                arguments.append(convert(value, name))
            except TypeError:
                problem = f"needs '{name}' as {type_name}, not {type(value).__name__}"
                raise self._declared.refusal(problem) from None
        floats = [t for t in tensors_in(arguments) if t.dtype == "float32"] if in_pairs else []
        for tensor in floats:
            tensor.dtype, tensor.shape = "bfloat16", [*tensor.shape[:-1], 2 * tensor.shape[-1]]
        self._program.machine.halves_are_opaque = _ONLY_16_BITS if floats else None
        result = _to_python(self._program.call(self._function, arguments), bool(floats))
        declaration = self._declared.declaration
        if declaration.kind == "paddle" and result is None:
            by_name = dict(zip(self._declared.parameters, values, strict=True))
            result = [by_name[name] for name in declaration.in_place] or None
        is_single = isinstance(result, list) and len(result) == 1
        return result[0] if is_single and self._declared.paddle_file else result

    @cached_property
    def _function(self) -> Function:
        declared = self._declared
        if not declared.declaration.function:
            raise NotInterpretedError(f"it is not bound to a named function ({declared.location})")
        return self._program.find(declared.declaration.function, declared.paddle_file)

    @cached_property
    def _converters(self) -> list[tuple[str, _Converter]]:
        types, declared = self._function.parameter_types, self._declared
        if len(types) != len(declared.parameters):
            raise UnsupportedError(
                f"{self.__name__} is declared with {len(declared.parameters)} parameters "
                f"({declared.location}), and {self._function.file} defines it with {len(types)}"
            )
        return list(map(_converter, types))


def _converter(cpp_type: str) -> tuple[str, _Converter]:
    """Return a parameter's type in words, and a function that raises TypeError as pybind does."""
    if cpp_type == "phi::Tensor":
        return "tensor", _to_tensor
    if cpp_type == "paddle::optional<phi::Tensor>":
        return (
            "optional tensor",
            lambda value, name: [] if value is None else [_to_tensor(value, name)],
        )
    if cpp_type == "std::vector<phi::Tensor>":
        return "list of tensors", lambda values, name: [_to_tensor(value, name) for value in values]
    if cpp_type in ("std::vector<int>", "std::vector<long>"):
        return "list of ints", lambda values, name: list(map(index, values))
    if cpp_type == "std::string":
        return "string", lambda value, name: list(str.encode(value))
    if cpp_type == "bool":
        return "bool", lambda value, name: bool(
            value if value is None or hasattr(value, "__bool__") else index(value)
        )
    if cpp_type in numbers.FLOATS:
        normalise = numbers.normaliser(cpp_type)
        return "float", lambda value, name: normalise(ctypes.c_double(value).value)
    if cpp_type in numbers.DTYPES and cpp_type != "ptr":
        return "int", _integer_converter(*numbers.limits(cpp_type))
    raise NotInterpretedError(
        f"the CUDA interpreter does not know a parameter of the type {cpp_type}"
    )


def _integer_converter(least: int, most: int) -> _Converter:
    def convert(value: Any, name: str) -> int:
        if not least <= (number := index(value)) <= most:
            raise TypeError
        return number

    return convert


def _to_tensor(value: Any, name: str) -> Tensor:
    """A slice comes with its whole allocation, as a kernel can reach all of that."""
    if not isinstance(value, paddle.Tensor):
        raise TypeError
    dtype, size, offset = dtype_name(value.dtype), value._holder_size(), value._offset()
    if dtype not in DTYPES:
        raise NotInterpretedError(f"the CUDA interpreter does not know tensors of {dtype}")
    allocation = _allocation(value.data_ptr() - offset if size else 0, size, name)
    tensor = Tensor(value.shape, dtype, allocation, offset)
    tensor.original = value
    return tensor


@lru_cache(maxsize=4096)
def _allocation(address: int, size: int, name: str) -> Allocation:
    memory: Any = RawMemory.from_address(address) if size else bytearray()
    allocation = Allocation(np.frombuffer(memory, np.uint8, size), name)
    allocation.origin = address
    return allocation


def _to_python(value: Any, in_pairs: bool) -> Any:
    if isinstance(value, list):
        return [_to_python(item, in_pairs) for item in value]
    if not isinstance(value, Tensor):
        return value
    if value.original is not None or not value.is_defined:
        return value.original
    if in_pairs and value.dtype == "bfloat16":
        return tensor_from_bytes(
            value.content(), [*value.shape[:-1], value.shape[-1] // 2], "float32"
        )
    return tensor_from_bytes(value.content(), value.shape, value.dtype)
