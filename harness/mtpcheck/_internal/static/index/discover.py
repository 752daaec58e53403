"""Finds the files of a scan: those to check, and those around them that they may call into."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.results.baseline_paths import outermost_package

NATIVE_FOLDERS: Final = ("custom_ops", "csrc")
NATIVE: Final = (".cc", ".cpp", ".cxx", ".cu", ".h", ".hpp", ".cuh", ".hip")
_EDITOR_FILES: Final = (".#", "._")  # the locks of Emacs, and the metadata of macOS
_IGNORED_FOLDERS: Final = frozenset(
    {"__pycache__", "node_modules", "site-packages", "dist-packages"}
)


@dataclass(frozen=True)
class Layout:
    """The files of a scan, as absolute paths."""

    python: list[str]
    native: list[str]  # C++ and CUDA
    import_roots: list[str]  # the folders in which an absolute import is looked up
    selected: frozenset[str]  # the Python files to report on
    unreadable: list[tuple[str, str]]  # the folders that cannot be listed, each with the reason
    tops: list[str]  # the folders that were searched
    excluded: frozenset[str] = frozenset()  # the files that the settings took out of `selected`

    def would_hold(self, file: str) -> bool:
        """Whether a file would be among these, if it existed."""
        below = (Path(file).relative_to(top) for top in self.tops if Path(file).is_relative_to(top))
        return any(all(map(_is_searched, path.parts[:-1])) for path in below)


@dataclass(frozen=True)
class Snapshot:
    """A tree at an earlier revision."""

    layout: Layout
    contents: dict[str, bytes]  # for the files that may differ from those on disk; empty if added
    commit: str


def absolute(path: Path) -> Path:
    """Make a path absolute and remove `..`, but keep symbolic links as the user named them."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def _hint_for_release(path: Path) -> str:
    if "@" not in path.name:
        return ""
    return f". To scan a release or a commit, use: mtpcheck run {path} --checks calls,aliasing,init"


def discover(paths: Sequence[Path]) -> Layout:
    """List the files for some paths. A file or subfolder brings in the package around it."""
    given = [absolute(path) for path in paths]
    for path, as_typed in zip(given, paths, strict=True):
        if not path.exists():
            raise UsageError(f"{as_typed} does not exist{_hint_for_release(as_typed)}")
    tops = sorted({outermost_package(path) for path in given})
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
    for path, as_typed in zip(given, paths, strict=True):
        walk.add(path, python=True)  # it may be in a folder that the walk above skips
        name, prefix = str(path), os.path.join(path, "")  # noqa: PTH118
        inside = [file for file in walk.python if file.startswith(prefix) or file == name]
        if not inside:
            problem = "holds no Python file" if path.is_dir() else "is not a Python file"
            raise UsageError(f"{as_typed} {problem}")
        selected.update(inside)
    import_roots = list(dict.fromkeys(map(str, roots)))
    python, native = sorted(walk.python), sorted(walk.native)
    unreadable = list(dict.fromkeys(walk.unreadable))
    return Layout(python, native, import_roots, frozenset(selected), unreadable, walk.tops)


def _native_folders(parent: Path) -> Iterator[Path]:
    """The folders in which a checkout keeps the C++ of a package that lies in `parent`."""
    for base in (parent, parent.parent) if parent.name in ("src", "python") else (parent,):
        yield from (base / name for name in NATIVE_FOLDERS if (base / name).is_dir())


def _is_searched(folder_name: str) -> bool:
    return folder_name[0] != "." and folder_name not in _IGNORED_FOLDERS


def _is_folder(entry: os.DirEntry[str]) -> bool:
    """Only a symbolic link costs a system call. One that is broken or loops is not a folder."""
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112


class _Walk:
    """Collects source files. Visits each folder once, and skips virtual environments."""

    def __init__(self) -> None:
        self.python: set[str] = set()
        self.native: set[str] = set()
        self.unreadable: list[tuple[str, str]] = []
        self.tops: list[str] = []
        self._seen: set[tuple[int, int, bool]] = set()  # a folder, and whether for its Python

    def add(self, top: Path, *, python: bool) -> None:
        if top.is_file():
            if top.suffix == ".py":
                self.python.add(str(top))
            return
        self.tops.append(str(top))
        # Symbolic links come last, so that a folder is found under its real name if possible.
        folders, links = [str(top)], list[str]()
        while folders or links:
            folder = folders.pop() if folders else links.pop()
            for entry in self._entries(folder, is_top=folder == str(top), python=python):
                name = entry.name
                if name.startswith(_EDITOR_FILES):
                    continue
                if name.endswith(".py") and not _is_folder(entry):
                    if python:
                        self.python.add(entry.path)
                elif name.endswith(NATIVE) and not _is_folder(entry):
                    if not entry.is_symlink() or Path(entry).is_file():  # not a broken link
                        self.native.add(entry.path)
                elif _is_searched(name) and _is_folder(entry):
                    if not entry.is_symlink():
                        folders.append(entry.path)
                    elif not top.resolve().is_relative_to(Path(entry.path).resolve()):
                        links.append(entry.path)

    def _entries(self, folder: str, *, is_top: bool, python: bool) -> list[os.DirEntry[str]]:
        try:
            status = Path(folder).stat()
            if (status.st_dev, status.st_ino, python) in self._seen:
                return []
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            self.unreadable.append((folder, error.strerror or "cannot be listed"))
            return []
        if not is_top and any(entry.name in ("pyvenv.cfg", "conda-meta") for entry in entries):
            return []
        self._seen.add((status.st_dev, status.st_ino, python))
        return entries
