"""The time that a worker has to answer one request."""

import time
from collections.abc import Callable


class TimeLimit:
    """A limit whose clock stands still while an engine starts. Each start has its own limit."""

    def __init__(
        self, seconds: float, start_seconds: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._seconds, self._start_seconds, self._clock = seconds, start_seconds, clock
        self._deadline = clock() + seconds
        self._starting_since: float | None = None

    def set_starting(self, is_starting: bool) -> None:
        """Record that an engine has begun to start, or that its start has ended."""
        now = self._clock()
        if self._starting_since is not None:
            self._deadline += now - self._starting_since
        self._starting_since = now if is_starting else None

    def restart(self) -> None:
        """Allow the whole time again from now on."""
        now = self._clock()
        self._deadline = now + self._seconds
        if self._starting_since is not None:
            self._starting_since = now

    def overrun(self) -> str | None:
        """Say which limit has passed, if one has."""
        now = self._clock()
        if self._starting_since is None:
            is_late = now > self._deadline
            return f"the worker gave no answer in {self._seconds:g} s" if is_late else None
        is_late = now > self._starting_since + self._start_seconds
        return f"the engine did not start in {self._start_seconds:g} s" if is_late else None
