"""A span of time, and its shares."""

import math
import time
from dataclasses import dataclass

SPENT = "the time budget ran out"


@dataclass(frozen=True)
class Budget:
    end: float = math.inf  # by `time.monotonic`

    @classmethod
    def of(cls, seconds: float) -> "Budget":
        return cls(time.monotonic() + seconds)

    @property
    def left(self) -> float:
        return max(self.end - time.monotonic(), 0.0)

    def share(self, fraction: float) -> "Budget":
        """That much of what is left. What a share does not use stays for the later ones."""
        return Budget.of(self.left * fraction)
