"""The implementation of `triton.language` that a rewritten kernel sees as `tl`.

This is the whole list of what the interpreter knows. Any other name is refused.
"""

import operator
from collections.abc import Mapping
from types import ModuleType
from typing import Any, NoReturn

import numpy as np
import triton.language as tl
from triton.language.extra import cuda, libdevice

from mtpcheck._internal.worker.kernels.triton import (
    arithmetic,
    control_flow,
    memory,
    philox,
    reductions,
    shapes,
)
from mtpcheck._internal.worker.kernels.triton.faults import NotInterpretedError
from mtpcheck._internal.worker.kernels.triton.pointers import BlockPointer, Pointer
from mtpcheck._internal.worker.kernels.triton.programs import running
from mtpcheck._internal.worker.kernels.triton.values import Block, as_block, as_scalar


class Namespace:
    """Replaces one of Triton's modules. It has a member only if the installed Triton has it too."""

    def __init__(self, name: str, module: ModuleType, members: Mapping[str, Any]) -> None:
        vars(self).update({key: value for key, value in members.items() if hasattr(module, key)})
        self._name = name

    def __getattr__(self, member: str) -> NoReturn:
        raise NotInterpretedError(f"{self._name}.{member}")


def _identity(value: Any = None, *rest: Any, **hints: Any) -> Any:
    """Return the first argument. This implements compiler hints, which have no effect here."""
    return value


_HINTS = "assume constexpr debug_barrier device_assert max_constancy max_contiguous multiple_of"
_MATH = {**arithmetic.MATH, "abs": arithmetic.absolute, "umulhi": arithmetic.umulhi}
_max, _min = reductions.extreme(np.fmax), reductions.extreme(np.fmin)
#: The functions that are also methods, as in `x.sum(0)`.
_METHODS = {
    **_MATH,
    "argmax": reductions.index_of(_max),
    "argmin": reductions.index_of(_min),
    "broadcast_to": shapes.broadcast_to,
    "cast": arithmetic.cast,
    "cdiv": lambda x, div: (x + (div - 1)) // div,
    "cumsum": reductions.cumsum,
    "expand_dims": shapes.expand_dims,
    "gather": shapes.gather,
    "max": _max,
    "min": _min,
    "permute": shapes.trans,
    "reshape": shapes.reshape,
    "sigmoid": arithmetic.sigmoid,
    "split": shapes.split,
    "sum": reductions.total,
    "trans": shapes.trans,
}
MATH = Namespace("tl.math", tl.math, _MATH)
LIBDEVICE = Namespace("libdevice", libdevice, _MATH)
_CUDA = Namespace(
    "tl.extra.cuda",
    cuda,
    {"gdc_launch_dependents": _identity, "gdc_wait": _identity, "libdevice": LIBDEVICE},
)
_MEMBERS = {
    **{name: kind for name, kind in vars(tl).items() if isinstance(kind, tl.dtype)},
    **dict.fromkeys(_HINTS.split(), _identity),
    **_METHODS,
    "PropagateNan": tl.PropagateNan,
    "add": lambda x, y, sanitize_overflow=True: as_scalar(x + y),
    "advance": BlockPointer.advance,
    "arange": shapes.arange,
    "atomic_add": memory.atomic(operator.add),
    "atomic_max": memory.atomic(max),
    "atomic_min": memory.atomic(min),
    "atomic_or": memory.atomic(operator.or_),
    "clamp": arithmetic.clamp,
    "dot": arithmetic.dot,
    "extra": Namespace("tl.extra", tl.extra, {"cuda": _CUDA, "libdevice": LIBDEVICE}),
    "full": shapes.full,
    "interleave": shapes.interleave,
    "join": shapes.join,
    "load": memory.load,
    "make_block_ptr": BlockPointer,
    "math": MATH,
    "maximum": arithmetic.maximum,
    "minimum": arithmetic.minimum,
    "mul": lambda x, y, sanitize_overflow=True: as_scalar(x * y),
    "num_programs": lambda axis: as_block(running.grid[axis]),
    "pointer_type": tl.pointer_type,
    "program_id": lambda axis: Block(running.ids[axis]),
    "rand": philox.rand,
    "randint": philox.randint,
    "randint4x": philox.randint4x,
    "range": control_flow.loop,
    "static_assert": control_flow.static_assert,
    "static_range": control_flow.static_range,
    "store": memory.store,
    "where": arithmetic.where,
    "zeros": lambda shape, dtype: shapes.full(shape, 0, dtype),
    "zeros_like": lambda input: shapes.full(input.shape, 0, input.dtype),
}
LANGUAGE = Namespace("tl", tl, _MEMBERS)

# As in Triton, the classes get their methods from the functions.
for _name, _function in (_METHODS | {"to": arithmetic.cast, "T": property(shapes.trans)}).items():
    setattr(Block, _name, _function)
for _name in ("cast", "to"):
    setattr(Pointer, _name, arithmetic.cast)
