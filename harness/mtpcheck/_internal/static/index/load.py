"""Gets the summary of every file: from the cache, or by reading it on one of the cores."""

import os
import stat
from collections.abc import Callable, Mapping
from typing import Any, Final

from mtpcheck._internal.static.index.cache import Cache
from mtpcheck._internal.static.index.discover import Layout
from mtpcheck._internal.static.index.pool import run_tasks
from mtpcheck._internal.static.parse.read_file import summarise
from mtpcheck._internal.worker.kernels.cuda.declarations import declarations

MAX_BYTES: Final = 5_000_000
_BYTES_IN_A_TASK: Final = 300_000


def load(
    layout: Layout,
    cache: Cache,
    progress: Callable[[str], None],
    contents: Mapping[str, bytes],
) -> tuple[dict[str, Any], dict[str, str]]:
    """For each path its summary, or as text the reason that it has none; and its content's key.

    `contents` stands in for the disk, for the files that it names.
    """
    summaries: dict[str, Any] = {}
    keys: dict[str, str] = {}
    missing: list[tuple[str, bytes]] = []
    for path in (*layout.python, *layout.native):
        content = contents[path] if path in contents else _read(path)
        if isinstance(content, str):
            summaries[path] = content
            continue
        keys[path] = cache.key("python" if path.endswith(".py") else "native", content)
        summaries[path] = cache.get(keys[path])
        if summaries[path] is None:
            missing.append((path, content))
    if not missing:
        return summaries, keys
    progress(f"reading {len(missing):,} of {len(summaries):,} files")

    def read_some(files: list[tuple[str, bytes]]) -> dict[str, Any]:
        made = {}
        for path, content in files:
            made[path] = _python(content) if path.endswith(".py") else declarations(content)
            cache.put(keys[path], made[path])
        return made

    tasks: list[list[tuple[str, bytes]]] = []
    size = 0
    for file in sorted(missing, key=lambda file: -len(file[1])):
        if size >= len(tasks) * _BYTES_IN_A_TASK:
            tasks.append([])
        tasks[-1].append(file)
        size += len(file[1])
    for made in run_tasks(read_some, tasks, len(tasks)):
        summaries.update(made)
    cache.prune()
    return summaries, keys


def _read(path: str) -> bytes | str:
    try:
        status = os.stat(path)  # noqa: PTH116  (a `Path` a file costs a tenth of a warm start)
        if not stat.S_ISREG(status.st_mode):
            return "is not a regular file"
        if status.st_size > MAX_BYTES:
            return f"is larger than the limit of {MAX_BYTES:,} bytes"
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return file.read()
    except OSError as error:
        return f"cannot be read: {error.strerror}"


def _python(content: bytes) -> tuple[bytes, bytes, bytes] | str:
    try:
        return summarise(content)
    except (RecursionError, MemoryError):
        return "is nested more deeply than the limit of about 1,000 levels"
    except SyntaxError as error:
        place = f" at line {error.lineno}" if error.lineno else ""
        return f"cannot be parsed{place}: {error.msg}"
    except ValueError as error:
        return f"cannot be parsed: {error}"
