"""Gets the summary of every file: from the cache, or by reading it on one of the cores."""

import os
import stat
from collections.abc import Callable, Mapping
from typing import Any, Final

from mtpcheck.source._cache import Cache
from mtpcheck.source._discover import Layout
from mtpcheck.source._operators import declarations
from mtpcheck.source._pool import cores, run_shares
from mtpcheck.source._read_file import summarise

MAX_BYTES: Final = 5_000_000
_BYTES_WORTH_A_PROCESS: Final = 300_000


def load(
    layout: Layout,
    cache: Cache,
    progress: Callable[[str], None],
    contents: Mapping[str, bytes] | None = None,
) -> dict[str, Any]:
    """For each path its summary, or as text the reason that it has none.

    `contents` stands in for the disk, for the files that it names.
    """
    summaries: dict[str, Any] = {}
    missing: list[tuple[str, str, bytes]] = []
    for path in (*layout.python, *layout.native):
        content = contents[path] if contents and path in contents else _read(path)
        if isinstance(content, str):
            summaries[path] = content
            continue
        key = cache.key("python" if path.endswith(".py") else "native", content)
        summaries[path] = cache.get(key)
        if summaries[path] is None:
            missing.append((path, key, content))
    if not missing:
        return summaries
    progress(f"reading {len(missing):,} of {len(summaries):,} files")

    def read_share(share: list[tuple[str, str, bytes]]) -> dict[str, Any]:
        made = {}
        for path, key, content in share:
            made[path] = _python(content) if path.endswith(".py") else declarations(content)
            cache.put(key, made[path])
        return made

    missing.sort(key=lambda item: -len(item[2]))
    size = sum(len(content) for _, _, content in missing)
    count = min(cores(), len(missing), 1 + size // _BYTES_WORTH_A_PROCESS)
    for made in run_shares(read_share, [missing[start::count] for start in range(count)]):
        summaries.update(made)
    cache.prune()
    return summaries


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
