"""Converts IR to bytes and back, for the cache and for sending between processes.

The format is pickle, because it preserves classes and object identity. The cache folder may be
shared, so loading refuses every class but the IR's own: a cache entry cannot run code.
"""

import io
import pickle
from collections.abc import Callable
from functools import cache
from typing import Any, Final

from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.worker.kernels.cuda.declarations import Declaration


def _reducer(cls: Any) -> Callable[[Any], tuple[Any, ...]]:
    """Pickle an object as a call of its class, which is much faster than pickle's default.

    The function is generated, as `dataclasses` does, because it runs for every node of a tree.
    """
    if issubclass(cls, tuple):
        return lambda record: (cls, record[:])
    fields = "".join(f"node.{name}," for name in cls.__match_args__)
    reducer: Callable[[Any], tuple[Any, ...]] = eval(
        f"lambda node: (cls, ({fields}))", {"cls": cls}
    )
    return reducer


# Every node and named tuple that `ir` defines or imports.
_CLASSES: Final = [
    *(cls for cls in vars(ir).values() if isinstance(cls, type) and hasattr(cls, "__match_args__")),
    Declaration,
]


@cache
def _reducers() -> dict[type, Callable[[Any], tuple[Any, ...]]]:
    return {cls: _reducer(cls) for cls in _CLASSES}


# Pickle refers by name to the literals `...` and `1j`.
_LITERALS: Final = {"Ellipsis": ..., "complex": complex}


# Pickle normally names each class once per stream, and importing by name is slow for the many small
# streams of a scan. So every stream is written as if these opcodes came first, which put the
# classes into pickle's memo by number.
_MEMO: Final = {id(cls): (number, cls) for number, cls in enumerate(_CLASSES)}
_PRELUDE: Final = b"".join(
    pickle.BININT1 + bytes([number]) + pickle.BINPERSID + pickle.MEMOIZE + pickle.POP
    for number in range(len(_CLASSES))
)


class _Unpickler(pickle.Unpickler):
    persistent_load = _CLASSES.__getitem__

    def find_class(self, module: str, name: str) -> Any:
        if name not in _LITERALS:
            raise pickle.UnpicklingError(f"{module}.{name} does not belong in a summary")
        return _LITERALS[name]


def dumps(value: object) -> bytes:
    buffer = io.BytesIO()
    pickler = pickle.Pickler(buffer, pickle.HIGHEST_PROTOCOL)
    pickler.dispatch_table = _reducers()
    pickler.memo = _MEMO
    pickler.dump(value)
    return buffer.getvalue()


def loads(data: bytes) -> Any:
    return _Unpickler(io.BytesIO(_PRELUDE + data)).load()
