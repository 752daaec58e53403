"""Stores file summaries and check outcomes on disk.

A key is a hash of the input and of the mtpcheck code that processed it, so an entry never goes
stale.
"""

import hashlib
import marshal
import os
import sys
import time
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Final

from mtpcheck._internal.files import cache_dir

# The code that makes a file's summary, as glob patterns under `_internal`.
_READERS: Final = ("static/parse/*.py", "static/index/load.py", "worker/kernels/cuda/*.py")
_KEEP_SECONDS: Final = 30 * 24 * 3600


def source_files(pattern: str) -> list[Path]:
    """The files of mtpcheck that match a glob pattern under `_internal`."""
    return sorted(Path(__file__).parents[2].glob(pattern))


@cache
def digest_of_code(*patterns: str) -> bytes:
    """A hash of the Python version, and of the files of mtpcheck that match some patterns."""
    digest = hashlib.sha256(sys.version.encode())
    for pattern in patterns:
        for path in source_files(pattern):
            digest.update(path.read_bytes())
    return digest.digest()


class Cache:
    """A folder of values that `marshal` can store, one file per key.

    Entries are written atomically and carry a checksum, so concurrent runs can share the folder. An
    entry that cannot be read or written counts as absent, and never fails a scan.
    """

    def __init__(self, enabled: bool = True) -> None:
        self._folder = cache_dir() / "summaries" if enabled else None
        if self._folder is not None:
            try:
                self._folder.mkdir(parents=True, exist_ok=True)
            except OSError:
                self._folder = None

    @staticmethod
    def key(kind: str, content: bytes) -> str:
        digest = hashlib.sha256(digest_of_code(*_READERS) + f"{kind}:".encode())
        digest.update(content)
        return digest.hexdigest()[:40]

    def get(self, key: str) -> Any:
        if self._folder is None:
            return None
        try:
            with open(f"{self._folder}/{key}", "rb", buffering=0) as entry:  # noqa: PTH123
                stored = memoryview(entry.read())
        except OSError:
            return None
        if len(stored) <= 4 or zlib.crc32(stored[4:]).to_bytes(4) != stored[:4]:
            return None
        return marshal.loads(stored[4:])

    def put(self, key: str, value: Any) -> None:
        if self._folder is None:
            return
        data = marshal.dumps(value)
        temporary = self._folder / f"{key}.{os.urandom(4).hex()}"
        with suppress(OSError):
            temporary.write_bytes(zlib.crc32(data).to_bytes(4) + data)
            temporary.replace(self._folder / key)

    def prune(self) -> None:
        """Drop the entries that have not been used for a month. Runs at most once a day."""
        if self._folder is None:
            return
        stamp, now = self._folder / "pruned", time.time()
        with suppress(OSError):
            if stamp.exists() and now - stamp.stat().st_mtime < 24 * 3600:
                return
            stamp.touch()
            for entry in self._folder.iterdir():
                status = entry.stat()
                if now - max(status.st_atime, status.st_mtime) > _KEEP_SECONDS:
                    entry.unlink(missing_ok=True)
