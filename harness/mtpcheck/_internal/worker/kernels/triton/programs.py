"""What a kernel that is running knows of its launch."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass
class Programs:
    """The programs that are running together."""

    grid: tuple[int, ...] = ()
    ids: Array = field(default_factory=lambda: np.zeros((3, 1), np.int32))  # [axis, program]
    lanes: int = 0  # that are computed of a wide block
    #: Memory, places in it, and what they held, for each store so far.
    stores: list[tuple[Array, Array, Array]] = field(default_factory=list)

    def undo(self, keep: int = 0) -> None:
        while len(self.stores) > keep:
            memory, places, before = self.stores.pop()
            memory[places] = before


running = Programs()
