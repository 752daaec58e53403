"""Tells the main process while an engine starts, so that a scenario is not taken to hang for it.

A scenario of `decoding` starts a dozen engines or more, and on a GPU each start takes seconds.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

#: It is called with True when a start begins, and with False when that start has ended.
Listener = Callable[[bool], None]

_listener: Listener | None = None


def report_starts_to(listener: Listener) -> None:
    global _listener
    _listener = listener


@contextmanager
def starting_engine() -> Iterator[None]:
    """Time this block as the start of an engine, and not as a part of the current request."""
    if _listener:
        _listener(True)
    try:
        yield
    finally:
        if _listener:
            _listener(False)
