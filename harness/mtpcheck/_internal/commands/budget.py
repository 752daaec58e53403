"""A time budget that can be divided among the stages of a command."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mtpcheck._internal.results.model import TIME_BUDGET, Note

#: The reason given for a check that the budget cut short.
OUT_OF_TIME = "the time budget ran out"
#: The note on a finding that the budget left no time to shrink.
NOT_SHRUNK = Note(TIME_BUDGET, "its search was cut short, so a smaller scenario may show it too")


@dataclass(frozen=True)
class Budget:
    """A deadline. By default there is none."""

    end: float = math.inf  # on the clock of `time.monotonic`

    @classmethod
    def of(cls, seconds: float) -> "Budget":
        """A budget that ends this many seconds from now."""
        return cls(time.monotonic() + seconds)

    @property
    def left(self) -> float:
        """The seconds that remain."""
        return max(self.end - time.monotonic(), 0.0)

    def share(self, fraction: float) -> "Budget":
        """A budget of this fraction of the remaining time. Unused time stays for later shares."""
        return Budget.of(self.left * fraction)

    def divide(self, weights: Sequence[float]) -> Iterator["Budget"]:
        """Yield a share for each weight in turn, which is cut from what is left at that moment."""
        for number, weight in enumerate(weights):
            yield self.share(weight / sum(weights[number:]))
