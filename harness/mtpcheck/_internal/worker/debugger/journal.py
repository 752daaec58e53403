"""Records the steps of `batch`, `metadata` and `sampling` in words, while a replay asks for them.

`decoding` has a step trace of its own, which every finding keeps.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from mtpcheck._internal.results.debugging import JournalStep
from mtpcheck._internal.results.judgement import Judgement
from mtpcheck._internal.worker.debugger.stops import DEBUGGER


class Journal:
    def __init__(self) -> None:
        #: The steps of the last replay, by number. A step that is played again replaces the first.
        self.steps: dict[int, JournalStep] = {}
        self._lines: list[str] | None = None

    @contextmanager
    def recording(self) -> Iterator[None]:
        self.steps, self._lines = {}, []
        try:
            yield
        finally:
            self._lines = None

    @contextmanager
    def step(self, number: int, title: str, judgement: Judgement) -> Iterator[None]:
        """Surround one step. The findings that the block adds to `judgement` are this step's."""
        if self._lines is None:
            yield
            return
        earlier, self._lines = len(judgement.findings), []
        DEBUGGER.before_step(number, sys._getframe(2))
        try:
            yield
        finally:
            found = tuple((f.rule, f.subject) for f in judgement.findings[earlier:])
            self.steps[number] = JournalStep(number, title, tuple(self._lines), found)

    def write(self, describe: Callable[[], Iterable[str]]) -> None:
        """Add lines to the current step. A search does not pay for them, as it calls nothing."""
        if self._lines is not None:
            self._lines += describe()


JOURNAL = Journal()
