"""Mathematical functions. Their last bits may differ from a GPU's."""

from functools import partial
from typing import Any

import numpy as np

from mtpcheck._internal.worker.kernels.cuda.library.registry import BUILTINS, Builtin, builtin
from mtpcheck._internal.worker.kernels.cuda.numbers import (
    Array,
    Value,
    conversion,
    normaliser,
    through_array,
)
from mtpcheck._internal.worker.kernels.cuda.threads import Frame


def _round(values: Any) -> Any:
    """C rounds a tie away from zero, and NumPy to the even number."""
    whole = np.trunc(values)
    return np.copysign(np.abs(whole) + (np.abs(values - whole) >= 0.5), values)


_UFUNCS = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "log", "log2", "sqrt", "tanh")},
    **{name: getattr(np, name) for name in ("sin", "cos", "floor", "ceil", "rint", "trunc")},
    **{name: getattr(np, name) for name in ("expm1", "log10", "log1p", "copysign")},
    "round": _round,
    "fabs": np.abs,
    "pow": np.power,
    "fmin": np.fmin,
    "fmax": np.fmax,
    "fmod": np.fmod,
}


def _apply(ufunc: Any, call: Builtin, frame: Frame, *values: Value) -> Value:
    converted = [
        value if source == call.result else conversion(source, call.result)(value)
        for source, value in zip(call.parameters, values, strict=True)
    ]
    return normaliser(call.result)(through_array(ufunc, call.result, *converted))


BUILTINS.update({name: partial(_apply, ufunc) for name, ufunc in _UFUNCS.items()})


@builtin("count_bits")
def count_bits(call: Builtin, frame: Frame, value: Value) -> Value:
    if type(value) is Array:
        return np.array([each.bit_count() for each in value.tolist()], np.int32)
    return value.bit_count()
