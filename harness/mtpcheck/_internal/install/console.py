"""Lends this process's standard input and output to the debugger in a worker.

On a terminal, every command does, so `breakpoint()` in an engine stops as it would anywhere else.
Without a terminal only `replay` does, and it reads the debugger's commands from a pipe or a file.
The other commands skip the breakpoint and say so, because nobody may be there to answer a prompt.
"""

import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from mtpcheck._internal.results.debugging import DebuggerState, Flag

if os.name == "posix":
    import termios

#: An engine that hangs in compiled code never runs a signal's handler, and so cannot be stopped.
_SECONDS_TO_STOP_A_HANG = 10.0
_POLL_SECONDS = 0.05
_SKIPPED = (
    "mtpcheck: skipped breakpoint() at {place}, as there is no terminal to show a prompt on. "
    "It stops in `mtpcheck replay`, and on a terminal also in `mtpcheck run` and `pytest -s`."
)


class Console:
    """Any thread may call it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._state: DebuggerState | None = None
        self._is_replaying = False
        self._terminal_settings: list[Any] | None = None
        self._reported: set[str] = set()

    @contextmanager
    def replaying(self) -> Iterator[None]:
        """Let the workers that start in this block stop, with or without a terminal.

        Quitting the debugger then lets the scenario end, where it would interrupt another command.
        """
        self._is_replaying = True
        try:
            yield
        finally:
            self._is_replaying = False
            if self._state:
                self._state.clear()

    @contextmanager
    def muted(self) -> Iterator[None]:
        """Within the block, no worker stops. One must have been started."""
        assert self._state is not None
        self._state.set(Flag.MUTED)
        try:
            yield
        finally:
            self._state.set(Flag.MUTED, False)

    @contextmanager
    def descriptors(self) -> Iterator[list[int]]:
        """Yield what a new worker must inherit: the shared state, then any input and output."""
        with self._lock:
            if self._state is None:
                with tempfile.TemporaryFile(prefix="mtpcheck-") as file:
                    self._state = DebuggerState(os.dup(file.fileno()))
            if (has_terminal := _has_terminal()) and not self._state.has(Flag.STOPPED):
                self._terminal_settings = termios.tcgetattr(0)
        lent: list[int] = []
        # If a stream was closed when Python started, its number is now another file's.
        if (has_terminal or self._is_replaying) and sys.__stdin__ and sys.__stdout__:
            lent = [os.dup(0), os.dup(1)]
        try:
            yield [self._state.descriptor, *lent]
        finally:
            for descriptor in lent:
                os.close(descriptor)

    def has(self, flag: Flag) -> bool:
        return self._state is not None and self._state.has(flag)

    def is_in_use(self) -> bool:
        """Say whether a worker is in the debugger. No time limit applies while one is."""
        return self._state is not None and self._state.is_in_use()

    def attend(self) -> None:
        """Act on what has happened in the workers. Call this while waiting for a reply."""
        if self._state is None:
            return
        if self._state.has(Flag.QUIT) and not self._is_replaying:
            raise KeyboardInterrupt
        with self._lock:
            place = self._state.skipped_breakpoint
            if place and place not in self._reported:
                self._reported.add(place)
                with suppress(OSError):
                    print(_SKIPPED.format(place=ascii(place)[1:-1]), file=sys.stderr)

    def debug_hang(self, pid: int) -> None:
        """If a hung worker is to be debugged, stop it, and wait until the user has finished."""
        if not self.has(Flag.AWAITS_HANG):
            return
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGUSR2)
        deadline = time.monotonic() + _SECONDS_TO_STOP_A_HANG
        while (self.has(Flag.AWAITS_HANG) and time.monotonic() < deadline) or self.is_in_use():
            time.sleep(_POLL_SECONDS)

    def restore_terminal(self) -> None:
        """A worker that is killed at the prompt leaves the terminal without echo."""
        if self._terminal_settings and self.has(Flag.STOPPED) and not self.is_in_use():
            with suppress(termios.error):
                termios.tcsetattr(0, termios.TCSANOW, self._terminal_settings)


def _has_terminal() -> bool:
    """A CI job may be given a terminal at which nobody sits. A background job must not read one."""
    if os.environ.get("CI") or not (os.isatty(0) and os.isatty(1)):
        return False
    with suppress(OSError):
        return os.tcgetpgrp(0) == os.getpgrp()
    return False


CONSOLE = Console()
