"""A run-time guard on attention metadata, for an engine's own tests.

    with MetadataGuard(drafter=kept, group=common):
        builder.build(0, common)

It works on any object, dict or tuple that holds torch, Paddle or NumPy arrays.
"""

import sys
import sysconfig
from functools import lru_cache
from pathlib import Path

from mtpcheck._internal.worker.laws.arrays import overlap
from mtpcheck._internal.worker.laws.metadata.watch import Cell, Watch, Write, snapshot

__all__ = ["MetadataGuard", "SharedMetadataError"]

_LIBRARIES = ("torch", "paddle", "numpy", "triton", "mtpcheck")


class SharedMetadataError(AssertionError):
    """Metadata changed while someone else held it."""


class MetadataGuard:
    """Fails its `with` block if a field of a held object is replaced or written to.

    Each keyword names an object that must stay as it is. Sharing that nobody writes to is fine.
    A write through another view of the same memory is seen too, as is one by a compiled operator.
    """

    def __init__(self, **held: object) -> None:
        self._watch = Watch(_is_users)
        self._held: dict[str, object] = {}
        self.hold(**held)

    def hold(self, **held: object) -> None:
        """Guard more objects from now on, such as metadata that has just been built."""
        self._held.update(held)
        for name, holder in held.items():
            self._watch.hold(name, holder)

    def __enter__(self) -> "MetadataGuard":
        self._watch.__enter__()
        self._watch.follow(sys._getframe(1))
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        self._watch.__exit__()
        if kind is None and self._watch.writes:
            lines = dict.fromkeys(map(self._describe, self._watch.writes))
            raise SharedMetadataError("\n".join(lines))

    def _describe(self, write: Write) -> str:
        deed = "wrote in place into" if write.in_place else "replaced"
        others = [
            f"{name}.{field}".rstrip(".")
            for name, holder in self._held.items()
            for field, cell in snapshot(holder).items()
            if (name, field) != (write.holder, write.field)
            and self._reaches(write, holder, field, cell)
        ]
        also = f", also held as {', '.join(others)}" if others else ""
        field = f"{write.holder}.{write.field}".rstrip(".")
        return f"{write.filename}:{write.line}: {write.function}() {deed} {field}{also}"

    def _reaches(self, write: Write, holder: object, field: str, cell: Cell) -> bool:
        if write.in_place:
            return overlap(cell.memory, write.cell.memory)
        return holder is self._held[write.holder] and field == write.field


@lru_cache(maxsize=4096)
def _is_users(filename: str) -> bool:
    """A write inside an array library or the standard library is its caller's."""
    modules = (sys.modules.get(name) for name in _LIBRARIES)
    folders = [
        str(Path(module.__file__).parent) + "/" for module in modules if module and module.__file__
    ]
    standard = filename.startswith(sysconfig.get_path("stdlib")) and "site-packages" not in filename
    return not (standard or filename.startswith(("<frozen", *folders)))
