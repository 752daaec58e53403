"""Parses one source file, with the headers of its own tree and our declarations of all others."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from clang.cindex import CursorKind, Index

from mtpcheck._internal.install.cuda_parser.cpp_types import UnknownConstructError
from mtpcheck._internal.install.cuda_parser.damage import Damage
from mtpcheck._internal.install.cuda_parser.libclang import Cursor
from mtpcheck._internal.worker.kernels.cuda.includes import SourceTree

_HEADERS = Path(__file__).with_name("headers")
#: A folder that does not exist. Every header from outside the tree is an empty file in it.
_ABSENT = _HEADERS / "absent"
_FLAGS = (
    *("-x", "cuda", "--cuda-host-only", "-nocudainc", "-nocudalib", "-nostdinc"),
    *("--target=x86_64-linux-gnu", "-std=c++17", "-ferror-limit=0", "-w"),
    # nvcc accepts these.
    *("-Wno-c++11-narrowing", "-Wno-missing-template-arg-list-after-template-kw"),
)
_KEEP_GOING = 0x200
_SCOPES = (CursorKind.NAMESPACE, CursorKind.LINKAGE_SPEC)


class Unit:
    """A translation unit. Its cursors are valid only as long as it is alive."""

    def __init__(self, root: Path, folders: Sequence[str], file: str) -> None:
        self._root = root
        #: The functions that have been found so far, by name or by key.
        self.functions: dict[str, Cursor] = {}
        includes = SourceTree(root, folders).includes(file)
        flags = [*_FLAGS, *(f"-I{root / folder}" for folder in folders), f"-I{_ABSENT}"]
        flags.append(f"-fmacro-prefix-map={root}{os.sep}=")
        for header in ("standard.h", "posix.h", "cuda.h", "paddle.h"):
            flags += ["-include", str(_HEADERS / header)]
        empty_files = [(str(_ABSENT / name), "") for name in includes.absent]
        self._unit = Index.create().parse(str(root / file), flags, empty_files, _KEEP_GOING)
        self._declarations = [c for c in _declarations(self._unit.cursor) if not is_library(c)]
        #: A header that clang read but that the cache key does not cover, if there is one.
        self.unlisted_header = next(
            (
                found.include.name
                for found in self._unit.get_includes()
                if not found.include.name.startswith(str(_HEADERS))
                and not any(map(Path(found.include.name).samefile, includes.files))
            ),
            None,
        )
        self.damage = Damage(self._unit, self._declarations, includes.files)

    def find_by_name(self, name: str) -> bool:
        """Say whether exactly one function of that name is defined, and remember it if so."""
        if name not in self.functions:
            found = [
                cursor
                for cursor in self._declarations
                if cursor.kind == CursorKind.FUNCTION_DECL
                and cursor.spelling == name
                and cursor.is_definition()
            ]
            if len(found) == 1:
                self.functions[name] = found[0]
        return name in self.functions

    def register(self, function: Cursor) -> str:
        """Return the key under which a worker can ask for this definition."""
        key = self.unique_key(function)
        if self.functions.setdefault(key, function) != function:
            raise UnknownConstructError(f"how to tell apart two functions {function.spelling}")
        return key

    def path(self, cursor: Cursor) -> str | None:
        """Return the cursor's file within the tree, or None for one of our own headers."""
        if is_library(cursor):
            return None
        return SourceTree(self._root, ()).relative(Path(cursor.location.file.name))

    def unique_key(self, declaration: Cursor) -> str:
        """Return a key for a function or a static variable, which is the same in every checkout.

        It includes the mangled name, because nothing else distinguishes a template's instances for
        two lambdas that come from one macro.
        """
        text = f"{declaration.get_usr()} {declaration.mangled_name}"
        return hashlib.sha256(self.without_root(text).encode()).hexdigest()[:16]

    def without_root(self, text: str) -> str:
        """Remove the checkout's path from text that will be cached.

        Clang puts the file's path into the names of lambdas and unnamed structs.
        """
        return text.replace(f"{self._root}{os.sep}", "")


def is_library(cursor: Cursor) -> bool:
    file = cursor.location.file
    return file is None or file.name.rpartition(os.sep)[0] == str(_HEADERS)


def _declarations(scope: Cursor) -> Iterator[Cursor]:
    for cursor in scope.get_children():
        if cursor.kind in _SCOPES:
            yield from _declarations(cursor)
        else:
            yield cursor
