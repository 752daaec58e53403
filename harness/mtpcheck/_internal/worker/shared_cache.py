"""Keeps results that many scenarios need, such as a request's output when it runs alone.

All workers of one engine share the cache, through files in their scratch folder. An entry also
holds the trace of its computation, and a hit adds that trace again. A scenario therefore reports
the same lines and doubts whether it computed the entry or found it.
"""

import hashlib
import os
import pickle
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar, cast

from mtpcheck._internal.worker.trace import TRACE

T = TypeVar("T")


class SharedCache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        """Use an empty cache within the block, in which the engine's code may differ."""
        shared = self._folder
        with tempfile.TemporaryDirectory(dir=shared) as private:
            self._folder = Path(private)
            try:
                yield
            finally:
                self._folder = shared

    def get(self, key: object, compute: Callable[[], T]) -> T:
        """Return what `compute` returns. The `repr` of `key` must hold all that this depends on.

        An exception is not cached, so that each scenario that needs the entry shows the crash.
        """
        path = self._folder / hashlib.sha256(repr(key).encode()).hexdigest()
        if path.exists():
            cached, trace = pickle.loads(path.read_bytes())
            TRACE.add(trace)
            return cast(T, cached)
        with TRACE.part() as trace:
            value = compute()
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_bytes(pickle.dumps((value, trace)))
        draft.replace(path)
        return value
