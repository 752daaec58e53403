"""Finds the lines of an engine's code that differ from those of an earlier revision."""

import filecmp
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.git import run_git
from mtpcheck._internal.search.patch.cpp_statements import cpp_scopes_of
from mtpcheck._internal.search.patch.parsing import parse
from mtpcheck._internal.search.patch.statements import Scope, changed_lines, scopes_of, similarity

_NATIVE_SUFFIXES = {".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hpp", ".hip", ".xpu", ".rs"}
#: Build products and documentation.
_IGNORED_SUFFIXES = {".pyc", ".pyi", ".so", ".pyd", ".dylib", ".a", ".o", ".md", ".rst"}
#: A new scope that is this similar to one that has gone was moved or renamed.
_SIMILAR = 0.5
_UNREADABLE = (SyntaxError, ValueError, OSError, RecursionError)


@dataclass(frozen=True)
class Patch:
    """What differs between a revision and the work tree. Paths start from `root`."""

    #: The engine's root in the work tree.
    root: Path = Path()
    #: The changed lines of code in each Python file.
    lines: Mapping[str, frozenset[int]] = field(default_factory=dict)
    #: The changed files whose lines cannot be seen to run, each with the reason.
    unmeasured: Mapping[str, str] = field(default_factory=dict)
    #: The folders whose C++ is interpreted, and the changed lines of code in each of their files.
    kernel_folders: Sequence[str] = ()
    kernel_lines: Mapping[str, frozenset[int]] = field(default_factory=dict)

    @property
    def files(self) -> list[Path]:
        """The changed Python files, as absolute paths."""
        return [self.root / path for path in self.lines]


def read_patch(
    before: Path,
    after: Path,
    package: str,
    beside: Sequence[str],
    kernel_folders: Sequence[str] = (),
) -> Patch:
    """Compare the engine's root at a revision with that in the work tree.

    `package` is the engine's Python package, and `beside` names other folders with its code. The
    C++ in `kernel_folders` is interpreted.
    """
    after = after.resolve()
    python, kernels, unmeasured = [], [], {}
    for path in _differing(before, after, [package, *beside]):
        file = Path(path)
        if file.suffix == ".py" and file.is_relative_to(package):
            python.append(path)
        elif file.suffix in _NATIVE_SUFFIXES and any(map(file.is_relative_to, kernel_folders)):
            kernels.append(path)
        elif (after / path).is_file():
            unmeasured[path] = _why_unmeasured(path)
    lines, unparsed = _compare(before, after, python, lambda file: scopes_of(parse(file)))
    kernel_lines, unread = _compare(before, after, kernels, cpp_scopes_of)
    return Patch(after, lines, unmeasured | unparsed | unread, kernel_folders, kernel_lines)


def _compare(
    before: Path, after: Path, paths: Sequence[str], read: Callable[[Path], dict[str, Scope]]
) -> tuple[dict[str, frozenset[int]], dict[str, str]]:
    """Return the changed lines of files in one language, and why some files cannot be read."""
    old: dict[str, dict[str, Scope]] = {}
    new: dict[str, dict[str, Scope]] = {}
    unreadable = {}
    for path in paths:
        with suppress(*_UNREADABLE):
            old[path] = read(before / path)
        try:
            if (after / path).is_file():
                new[path] = read(after / path)
        except _UNREADABLE as error:
            unreadable[path] = f"it cannot be parsed: {error}"
    gone = [
        scope
        for path, scopes in old.items()
        for name, scope in scopes.items()
        if name not in new.get(path, {})
    ]
    lines = {path: _changes_in(old.get(path, {}), scopes, gone) for path, scopes in new.items()}
    return {path: changed for path, changed in lines.items() if changed}, unreadable


def _changes_in(
    old: Mapping[str, Scope], new: Mapping[str, Scope], gone: list[Scope]
) -> frozenset[int]:
    """A new scope takes the most similar one out of `gone`, and is compared with that."""
    lines: set[int] = set()
    for name, scope in new.items():
        earlier = old.get(name)
        if earlier is None and gone:
            likeliest = max(gone, key=lambda candidate: similarity(candidate, scope))
            if similarity(likeliest, scope) >= _SIMILAR:
                gone.remove(likeliest)
                earlier = likeliest
        lines |= changed_lines(earlier or [], scope)
    return frozenset(lines)


def _why_unmeasured(path: str) -> str:
    if Path(path).suffix in _NATIVE_SUFFIXES:
        return "it is native code that is not interpreted"
    if path.endswith(".py"):
        return "it is outside the engine's package"
    return "it is not Python code"


def _differing(before: Path, after: Path, folders: Sequence[str]) -> Iterator[str]:
    """Yield the files that were added, changed or deleted."""
    deleted = (path for path in _walk(before, folders) if not (after / path).exists())
    for path in sorted({*_source_files(after, folders), *deleted}):
        old, new = before / path, after / path
        if new.suffix in _IGNORED_SUFFIXES or new.is_dir():
            continue
        if not (old.is_file() and new.is_file() and _are_equal(old, new)):
            yield path


def _are_equal(old: Path, new: Path) -> bool:
    try:
        return old.samefile(new) or filecmp.cmp(old, new, shallow=False)
    except OSError:
        return False


def _source_files(root: Path, folders: Sequence[str]) -> list[str]:
    """List the files that git does not ignore, as a build may have added others."""
    command = ["ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *folders]
    with suppress(UsageError):
        if listed := run_git(root, *command):
            return os.fsdecode(listed).split("\0")[:-1]
    return list(_walk(root, folders))


def _walk(root: Path, folders: Sequence[str]) -> Iterator[str]:
    for folder in folders:
        for parent, _, names in os.walk(root / folder):
            relative = Path(parent).relative_to(root)
            if "__pycache__" not in relative.parts:
                yield from ((relative / name).as_posix() for name in names)
