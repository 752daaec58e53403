"""Converts IR to bytes and back, for the cache and for sending between processes.

The format is pickle, because it preserves classes and object identity. The cache folder may be
shared, so loading refuses every class but the IR's own: a cache entry cannot run code.
"""

import io
import pickle
from collections.abc import Callable
from operator import attrgetter
from typing import Any, Final

from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.worker.kernels.cuda.declarations import Declaration


def _reducer(cls: Any) -> Callable[[Any], tuple[Any, ...]]:
    """Pickle an object as a call of its class, which is much faster than pickle's default."""
    names = cls.__match_args__
    if len(names) < 2:  # `attrgetter` returns a tuple only for several names.
        return lambda node: (cls, tuple([getattr(node, name) for name in names]))
    cls.stored_fields = property(attrgetter(*names))
    return attrgetter("__class__", "stored_fields")  # which runs no Python code


# Every node and named tuple that `ir` defines or imports.
_CLASSES: Final = [
    *(cls for cls in vars(ir).values() if isinstance(cls, type) and hasattr(cls, "__match_args__")),
    Declaration,
]
_REDUCERS: Final = {cls: _reducer(cls) for cls in _CLASSES}

# Pickle also refers by name to the literals `...` and `1j`.
_LOADABLE: Final = {cls.__name__: cls for cls in _CLASSES} | {"Ellipsis": ..., "complex": complex}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _LOADABLE:
            raise pickle.UnpicklingError(f"{module}.{name} does not belong in a summary")
        return _LOADABLE[name]


def dumps(value: object) -> bytes:
    buffer = io.BytesIO()
    pickler = pickle.Pickler(buffer, pickle.HIGHEST_PROTOCOL)
    pickler.dispatch_table = _REDUCERS
    pickler.dump(value)
    return buffer.getvalue()


def loads(data: bytes) -> Any:
    return _Unpickler(io.BytesIO(data)).load()
