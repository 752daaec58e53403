"""Detects writes to shared attention metadata at run time, for use in an engine's own tests.

Several attention groups and the drafter often hold the same metadata, or shallow copies that share
its tensors. A builder that changes the metadata for its own group then corrupts it for the others.
This block fails, and names the line at fault, if `build` changes `kept` or `common`:

    with MetadataGuard(drafter=kept, group=common):
        builder.build(0, common)

The guard works on any object, dict or tuple that holds torch, Paddle or NumPy arrays.
"""

import sys
import sysconfig
from functools import lru_cache
from pathlib import Path

from mtpcheck._internal.worker.laws.arrays import overlap
from mtpcheck._internal.worker.laws.metadata.write_tracer import (
    FieldValue,
    Write,
    WriteTracer,
    snapshot,
)

__all__ = ["MetadataGuard", "SharedMetadataError"]

_LIBRARIES = ("torch", "paddle", "numpy", "triton", "mtpcheck")


class SharedMetadataError(AssertionError):
    """Raised when metadata was changed while a `MetadataGuard` held it."""


class MetadataGuard:
    """A context manager that fails if a field of a held object is replaced or written to.

    Each keyword argument is an object that must not change; the keyword is its name in the error
    message. Objects may share memory as long as nothing writes to it. The guard also detects
    writes through another view of the same memory, and writes by compiled operators.
    """

    def __init__(self, **held: object) -> None:
        self._tracer = WriteTracer(_is_user_code)
        self._held: dict[str, object] = {}
        self.hold(**held)

    def hold(self, **held: object) -> None:
        """Guard more objects from now on, such as metadata that has just been built."""
        self._held.update(held)
        for name, holder in held.items():
            self._tracer.hold(name, holder)

    def __enter__(self) -> "MetadataGuard":
        self._tracer.__enter__()
        self._tracer.follow(sys._getframe(1))
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        self._tracer.__exit__()
        if kind is None and self._tracer.writes:
            lines = dict.fromkeys(map(self._describe, self._tracer.writes))
            raise SharedMetadataError("\n".join(lines))

    def _describe(self, write: Write) -> str:
        """Say where a write happened, and which other held fields it changed."""
        verb = "wrote in place into" if write.in_place else "replaced"
        others = [
            f"{name}.{field}".rstrip(".")
            for name, holder in self._held.items()
            for field, value in snapshot(holder).items()
            if (name, field) != (write.holder, write.field)
            and self._is_changed_by(write, holder, field, value)
        ]
        also = f", also held as {', '.join(others)}" if others else ""
        field = f"{write.holder}.{write.field}".rstrip(".")
        return f"{write.filename}:{write.line}: {write.function}() {verb} {field}{also}"

    def _is_changed_by(self, write: Write, holder: object, field: str, value: FieldValue) -> bool:
        """An in-place write changes every view of the memory; rebinding changes only aliases."""
        if write.in_place:
            return overlap(value.memory, write.after.memory)
        return holder is self._held[write.holder] and field == write.field


@lru_cache(maxsize=4096)
def _is_user_code(filename: str) -> bool:
    """Whether a file is the user's own code, and not the standard library or one of `_LIBRARIES`.

    A write inside a library is reported at the user's line that called the library.
    """
    modules = (sys.modules.get(name) for name in _LIBRARIES)
    folders = [
        str(Path(module.__file__).parent) + "/" for module in modules if module and module.__file__
    ]
    in_stdlib = (
        filename.startswith(sysconfig.get_path("stdlib")) and "site-packages" not in filename
    )
    return not (in_stdlib or filename.startswith(("<frozen", *folders)))
