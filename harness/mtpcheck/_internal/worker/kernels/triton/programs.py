"""The state of the launch that is running."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Diverged(BaseException):
    """Programs disagree on a branch or on a loop's length. `keys` has each program's value."""

    def __init__(self, keys: Array) -> None:
        self.keys = keys


@dataclass
class Programs:
    """The programs that are running together."""

    grid: tuple[int, ...] = ()
    #: The program ids, with the shape [axis, program].
    ids: Array = field(default_factory=lambda: np.zeros((3, 1), np.int32))
    #: How many lanes of a wide block are computed.
    lanes: int = 0
    #: The undo log. For each store it has the memory, the indices written, and their old values.
    stores: list[tuple[Array, Array, Array]] = field(default_factory=list)

    def undo(self, keep: int = 0) -> None:
        """Revert all stores but the first `keep`, the latest first."""
        while len(self.stores) > keep:
            memory, indices, old_values = self.stores.pop()
            memory[indices] = old_values


running = Programs()
