"""The functions that compute with blocks: casts, selection, mathematics and matrix products."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mtpcheck._internal.worker.kernels.triton import dtypes, tails
from mtpcheck._internal.worker.kernels.triton.dtypes import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    UINT32,
    UINT64,
)
from mtpcheck._internal.worker.kernels.triton.faults import InvalidKernelError, NotInterpretedError
from mtpcheck._internal.worker.kernels.triton.pointers import Pointer
from mtpcheck._internal.worker.kernels.triton.programs import Array
from mtpcheck._internal.worker.kernels.triton.tails import Tail, step_of
from mtpcheck._internal.worker.kernels.triton.values import (
    Block,
    as_block,
    broadcast,
    combine,
    lanewise,
    promoted,
)


def cast(input: Any, dtype: Any, fp_downcast_rounding: Any = None, bitcast: bool = False) -> Any:
    if type(input) is Pointer:
        if dtype != input.dtype:
            raise NotInterpretedError("a cast of a pointer")
        return input
    block = as_block(input)
    if dtype.is_ptr():
        return Pointer(None, dtypes.numpy_type(dtype.element_ty), block.astype(INT64))
    if fp_downcast_rounding not in (None, "rtne"):
        raise NotInterpretedError(f"the rounding {fp_downcast_rounding!r}")
    target = dtypes.numpy_type(dtype)
    if not bitcast:
        return block.astype(target)
    if dtype.primitive_bitwidth != block.dtype.primitive_bitwidth:
        raise InvalidKernelError(f"a bitcast cannot turn {block.dtype} into {dtype}")
    return lanewise(lambda data: dtypes.from_bits(dtypes.to_bits(data), target), block)


def where(condition: Any, x: Any, y: Any) -> Any:
    if type(x) is Pointer:
        return x if condition else y
    (selected, x, y), width = broadcast(as_block(condition).astype(BOOL), *promoted(x, y))
    data = np.where(selected.data, x.data, y.data).astype(x.data.dtype, copy=False)
    if not width:
        return Block(data)
    steps = step_of(x.tail), step_of(y.tail)
    if step_of(selected.tail) != 0:
        step = None
    elif steps[0] == steps[1]:
        step = steps[0]
    elif tails.is_zero(selected.data, selected.tail):
        step = steps[1]
    else:
        step = steps[0] if tails.is_true(selected.data, selected.tail) else None
    return Block(data, Tail(width, step))


def _picking(ignoring_nan: Any, keeping_nan: Any) -> Callable[..., Block]:
    """Make `tl.maximum` or `tl.minimum`. A constant keeps its own type in these."""

    def pick(x: Any, y: Any, propagate_nan: Any = None) -> Block:
        x, y = as_block(x), as_block(y)
        x, y = promoted(*(b.astype(FLOAT32) if b.data.dtype is BFLOAT16 else b for b in (x, y)))
        keeps_nan = propagate_nan is not None and propagate_nan.name == "ALL"
        return combine(keeping_nan if keeps_nan else ignoring_nan, x, y, None)

    return pick


maximum, minimum = _picking(np.fmax, np.maximum), _picking(np.fmin, np.minimum)


def clamp(x: Any, min: Any, max: Any, propagate_nan: Any = None) -> Block:
    result = minimum(maximum(x, min, propagate_nan), max, propagate_nan)
    if result.data.dtype.kind != "f":
        raise InvalidKernelError("clamp needs floats")
    return result


def absolute(x: Any) -> Block:
    block = as_block(x)
    return lanewise(np.abs, block).astype(block.data.dtype)


def _of_floats(name: str, function: Callable[..., Any]) -> Callable[..., Block]:
    def apply(*arguments: Any) -> Block:
        blocks = [as_block(argument) for argument in arguments]
        for block in blocks:
            if block.data.dtype not in (FLOAT32, FLOAT64):
                raise InvalidKernelError(f"{name} needs fp32 or fp64, and not {block.dtype}")
        return lanewise(function, *blocks)

    return apply


def _erf(x: Array) -> Any:
    return np.vectorize(math.erf, otypes=[x.dtype])(x)


_AS_IN_NUMPY = "ceil cos exp exp2 expm1 floor isinf isnan log log1p log2 sin sqrt tanh"
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _AS_IN_NUMPY.split()},
    "div_rn": np.divide,
    "erf": _erf,
    "fast_expf": np.exp,
    "fast_log2f": np.log2,
    "fast_logf": np.log,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sqrt_rn": np.sqrt,
}
#: The functions of `tl.math` and of libdevice that take floats.
MATH = {name: _of_floats(name, function) for name, function in _FUNCTIONS.items()}


def sigmoid(x: Any) -> Any:
    return 1 / (1 + MATH["exp"](-x))


def umulhi(x: Any, y: Any) -> Block:
    x, y = promoted(as_block(x), as_block(y))
    if x.data.dtype is not UINT32:
        raise NotInterpretedError(f"umulhi on {x.dtype}")
    return combine(lambda a, b: ((a.astype(UINT64) * b) >> 32).astype(UINT32), x, y, None)


def dot(
    input: Block,
    other: Block,
    acc: Any = None,
    input_precision: Any = None,
    allow_tf32: Any = None,
    max_num_imprecise_acc: Any = None,
    out_dtype: Any = None,
) -> Any:
    """Implement `tl.dot`, always at the full precision of its result."""
    own = input.data.dtype
    if own != other.data.dtype:
        raise InvalidKernelError(f"dot needs one type, and not {input.dtype} and {other.dtype}")
    if not len(input.shape) == len(other.shape) >= 2:
        raise InvalidKernelError(f"dot cannot take the shapes {input.shape} and {other.shape}")
    exact = INT32 if own.kind != "f" else FLOAT64 if own is FLOAT64 else FLOAT32
    product = Block(input.data.astype(exact, copy=False) @ other.data.astype(exact, copy=False))
    if acc is not None:
        product, out_dtype = acc + product, acc.dtype
    is_half = own is FLOAT16 and out_dtype is not None and out_dtype.is_fp16()
    return product.astype(FLOAT16) if is_half else product
