"""Gets the summary of every file, from the cache or by parsing the file on one of the cores."""

import os
import stat
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Final, NamedTuple, TypeAlias

from mtpcheck._internal.static.index.cache import Cache
from mtpcheck._internal.static.index.discover import Layout
from mtpcheck._internal.static.parallel import run_tasks
from mtpcheck._internal.static.parse import storage
from mtpcheck._internal.static.parse.newer_syntax import newer_python
from mtpcheck._internal.static.parse.read_file import Summary, summarise
from mtpcheck._internal.worker.kernels.cuda.declarations import Declaration, declarations

MAX_BYTES: Final = 5_000_000
_BYTES_IN_A_TASK: Final = 300_000

# What the cache holds for a file: the parts of a Python `Summary`, the stored declarations of a C++
# file, or the reason why the file cannot be read.
_Entry: TypeAlias = tuple[bytes, ...] | bytes | str


@dataclass
class LoadedFiles:
    """What is known about each file of a tree, by absolute path."""

    summaries: dict[str, Summary] = field(default_factory=dict)
    declarations: dict[str, list[Declaration]] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)  # the reason
    cache_keys: dict[str, str] = field(default_factory=dict)  # these change with the content

    def add(self, path: str, entry: _Entry) -> None:
        if isinstance(entry, str):
            self.unreadable[path] = entry
        elif isinstance(entry, bytes):
            self.declarations[path] = storage.loads(entry) if entry else []
        else:
            self.summaries[path] = Summary(*entry)


class _File(NamedTuple):
    path: str
    content: bytes


def load(
    layout: Layout,
    cache: Cache,
    progress: Callable[[str], None],
    contents: Mapping[str, bytes],
) -> LoadedFiles:
    """Summarise the files of a layout. `contents` overrides the disk for the files it names."""
    loaded = LoadedFiles()
    paths = (*layout.python, *layout.native)
    uncached: list[_File] = []
    for path in paths:
        content = contents[path] if path in contents else _read(path)
        if isinstance(content, str):
            loaded.unreadable[path] = content
            continue
        key = cache.key("python" if path.endswith(".py") else "native", content)
        loaded.cache_keys[path] = key
        if (entry := cache.get(key)) is None:
            uncached.append(_File(path, content))
        else:
            loaded.add(path, entry)
    if not uncached:
        return loaded
    progress(f"reading {len(uncached):,} of {len(paths):,} files")

    def parse_files(files: list[_File]) -> dict[str, _Entry]:
        entries = {}
        for path, content in files:
            entries[path] = (_parse_python if path.endswith(".py") else _parse_native)(content)
            cache.put(loaded.cache_keys[path], entries[path])
        return entries

    tasks = _split_into_tasks(uncached)
    for entries in run_tasks(parse_files, tasks, len(tasks)):
        for path, entry in entries.items():
            loaded.add(path, entry)
    cache.prune()
    return loaded


def _split_into_tasks(files: list[_File]) -> list[list[_File]]:
    """Group files into tasks of similar size, with the largest files first."""
    tasks: list[list[_File]] = []
    size = 0
    for file in sorted(files, key=lambda file: -len(file.content)):
        if size >= len(tasks) * _BYTES_IN_A_TASK:
            tasks.append([])
        tasks[-1].append(file)
        size += len(file.content)
    return tasks


def _read(path: str) -> bytes | str:
    """A file's content, or the reason why it cannot be read."""
    try:
        # A `Path` object for every file would add a tenth to a scan from the cache.
        status = os.stat(path)  # noqa: PTH116
        if not stat.S_ISREG(status.st_mode):
            return "is not a regular file"
        if status.st_size > MAX_BYTES and path.endswith(".py"):  # C++ is only searched
            return f"is larger than the limit of {MAX_BYTES:,} bytes"
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return file.read()
    except OSError as error:
        return f"cannot be read: {error.strerror}"


def _parse_native(content: bytes) -> _Entry:
    declared = declarations(content)
    return storage.dumps(declared) if declared else b""


def _parse_python(content: bytes) -> _Entry:
    try:
        return tuple(summarise(content))
    except (RecursionError, MemoryError):
        return "is nested more deeply than the limit of about 1,000 levels"
    except SyntaxError as error:
        place = f" at line {error.lineno}" if error.lineno else ""
        advice = newer_python(content, error)
        return f"cannot be parsed{place}: {error.msg}" + (f". {advice}" if advice else "")
    except ValueError as error:
        return f"cannot be parsed: {error}"
