"""Keeps FastDeploy from waiting for processes that the adapter does not run."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import CodeType
from typing import Any
from unittest import mock

from mtpcheck._internal.worker.engines.protocol import UnsupportedError


class _Clock:
    """Takes the place of the module `time`, and never sleeps."""

    def __init__(self) -> None:
        self._pauses: set[tuple[CodeType, int]] = set()

    def __getattr__(self, name: str) -> Any:
        return getattr(time, name)

    def sleep(self, seconds: float) -> None:
        """Skip a single pause. A line that sleeps again is polling, and would do so for ever."""
        caller = sys._getframe(1)
        pause = caller.f_code, caller.f_lineno
        if pause in self._pauses:
            raise UnsupportedError(
                "FastDeploy waits for another process, such as the cache manager"
            )
        self._pauses.add(pause)


@contextmanager
def without_waiting() -> Iterator[None]:
    """Replace the clock in FastDeploy's imported modules. All other code sleeps as usual."""
    clock = _Clock()
    modules = [m for name, m in sys.modules.copy().items() if name.startswith("fastdeploy.")]
    with ExitStack() as stack:
        for module in modules:
            for name, real, stand_in in ("time", time, clock), ("sleep", time.sleep, clock.sleep):
                if getattr(module, "__dict__", {}).get(name) is real:
                    stack.enter_context(mock.patch.object(module, name, stand_in))
        yield
