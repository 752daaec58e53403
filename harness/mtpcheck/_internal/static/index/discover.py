"""Finds the files of a scan: those to check, and those around them that they may call."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from mtpcheck._internal.errors import UsageError

_PROJECT_MARKS: Final = (".git", "pyproject.toml", "setup.py", "setup.cfg")
_NATIVE_FOLDERS: Final = ("custom_ops", "csrc")
NATIVE: Final = (".cc", ".cpp", ".cxx", ".cu", ".h", ".hpp", ".cuh", ".hip")
_NEVER: Final = frozenset({"__pycache__", "node_modules", "site-packages", "dist-packages"})


@dataclass(frozen=True)
class Layout:
    """All paths are absolute."""

    python: list[str]
    native: list[str]
    import_roots: list[str]
    selected: frozenset[str]
    unreadable: list[tuple[str, str]]


def absolute(path: Path) -> Path:
    """Without `..`, but with links as the user named them."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def discover(paths: Sequence[Path]) -> Layout:
    """A file or subfolder is checked with the whole package around it in view."""
    given = [absolute(path) for path in paths]
    for path, named in zip(given, paths, strict=True):
        if not path.exists():
            raise UsageError(f"{named} does not exist")
    tops = sorted({_surroundings(path) for path in given})
    walk = _Walk()
    roots: list[Path] = []
    for top in tops:
        walk.add(top, python=True)
        is_package = top.is_file() or (top / "__init__.py").is_file()
        roots += [top.parent] if is_package else [top, top / "src", top.parent]
        if is_package:
            for folder in _native_folders(top.parent):
                walk.add(folder, python=False)
    selected: set[str] = set()
    for path, named in zip(given, paths, strict=True):
        walk.add(path, python=True)  # it may lie in a folder that the walk above leaves out
        prefix = os.path.join(path, "")  # noqa: PTH118
        inside = [file for file in walk.python if file == str(path) or file.startswith(prefix)]
        if not inside:
            what = "holds no Python file" if path.is_dir() else "is not a Python file"
            raise UsageError(f"{named} {what}")
        selected.update(inside)
    import_roots = list(dict.fromkeys(map(str, roots)))
    python, native = sorted(walk.python), sorted(walk.native)
    return Layout(python, native, import_roots, frozenset(selected), walk.unreadable)


def _surroundings(path: Path) -> Path:
    """The outermost package that holds a path. Folders in it may lack an `__init__.py`."""
    top, gap = path, 0
    for folder in (path, *path.parents) if path.is_dir() else path.parents:
        if (folder / "__init__.py").is_file():
            top, gap = folder, 0
            continue
        gap += 1
        if gap > 3 or folder.name in _NEVER or any((folder / m).exists() for m in _PROJECT_MARKS):
            break
    return top


def _native_folders(parent: Path) -> Iterator[Path]:
    """Where a checkout keeps the C++ of a package that lies in `parent`."""
    for base in (parent, parent.parent) if parent.name in ("src", "python") else (parent,):
        yield from (base / name for name in _NATIVE_FOLDERS if (base / name).is_dir())


class _Walk:
    def __init__(self) -> None:
        self.python: set[str] = set()
        self.native: set[str] = set()
        self.unreadable: list[tuple[str, str]] = []
        self._seen: set[tuple[int, int]] = set()

    def add(self, top: Path, *, python: bool) -> None:
        if top.is_file():
            if top.suffix == ".py":
                self.python.add(str(top))
            return
        # Links come last, so that a folder is known by its real name where it has one.
        folders, links = [str(top)], list[str]()
        while folders or links:
            folder = folders.pop() if folders else links.pop()
            for entry in self._entries(folder, is_top=folder == str(top)):
                name = entry.name
                if name.endswith(".py") and not os.path.isdir(entry):  # noqa: PTH112
                    if python:
                        self.python.add(entry.path)
                elif name.endswith(NATIVE):
                    self.native.add(entry.path)
                elif name[0] != "." and name not in _NEVER and os.path.isdir(entry):  # noqa: PTH112
                    if not entry.is_symlink():
                        folders.append(entry.path)
                    elif not top.resolve().is_relative_to(Path(entry.path).resolve()):
                        links.append(entry.path)

    def _entries(self, folder: str, *, is_top: bool) -> list[os.DirEntry[str]]:
        try:
            status = Path(folder).stat()
            if (status.st_dev, status.st_ino) in self._seen:
                return []
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            self.unreadable.append((folder, error.strerror or "cannot be listed"))
            return []
        if not is_top and any(entry.name in ("pyvenv.cfg", "conda-meta") for entry in entries):
            return []
        self._seen.add((status.st_dev, status.st_ino))
        return entries
