"""Draws scenarios from a Hypothesis strategy, as a function of the seed alone."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from random import Random
from typing import Any
from unittest import mock

from hypothesis import Phase, Verbosity, find, settings
from hypothesis.errors import NoSuchExample
from hypothesis.internal.conjecture import providers
from hypothesis.strategies import SearchStrategy

#: Hypothesis keeps global state while it draws, and laws run in threads.
_DRAWING = threading.Lock()


class _StopDrawing(BaseException):
    """This is no `Exception`, because Hypothesis would take one for a failing example."""


def draw(
    strategy: SearchStrategy[Any], examples: int, seed: int, take: Callable[[Any], bool]
) -> None:
    """Pass up to `examples` drawn values to `take`, for as long as it returns True."""

    def never_found(value: Any) -> bool:
        if not take(value):
            raise _StopDrawing
        return False

    chosen = settings(
        max_examples=examples,
        database=None,
        deadline=None,
        derandomize=False,
        phases=[Phase.generate],
        verbosity=Verbosity.quiet,
    )
    with _DRAWING, without_local_constants(), suppress(NoSuchExample, _StopDrawing):
        find(strategy, never_found, settings=chosen, random=Random(seed))


@contextmanager
def without_local_constants() -> Iterator[None]:
    """Make Hypothesis's draws depend on the seed alone.

    It also draws the constants that it finds in imported modules outside site-packages, and caches
    them. A seed's values would then depend on how mtpcheck is installed, and on what ran before.
    """
    stand_ins: dict[str, Any] = {"_get_local_constants": _no_constants, "CONSTANTS_CACHE": {}}
    with mock.patch.multiple(providers, create=True, **stand_ins):
        yield


def _no_constants() -> Any:
    return vars(providers)["Constants"]()
