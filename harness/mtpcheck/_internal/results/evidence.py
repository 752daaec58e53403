"""What a worker learns by playing a failing scenario beside its twins.

A twin is a scenario that differs in one respect, or the same scenario on code of an earlier
revision. All paths start from the engine's root.
"""

from dataclasses import dataclass, field
from typing import Literal

#: Line numbers, by file.
LinesByFile = dict[str, list[int]]
#: How a twin ends. It is "unclear" if another failure may hide the one that is being located.
TwinOutcome = Literal["passes", "fails", "unclear"]


@dataclass(frozen=True)
class Target:
    """The finding that is being located, as its scenario shows it."""

    rule: str
    subject: str
    request: str | None = None
    wrong_step: int | None = None


@dataclass(frozen=True)
class Definition:
    """A function, by its qualified name."""

    path: str
    name: str


@dataclass(frozen=True)
class Reversion:
    """Functions that are to run as they are in the engine under `root`."""

    root: str
    functions: tuple[Definition, ...]


@dataclass(frozen=True)
class Line:
    path: str
    number: int


@dataclass(frozen=True)
class StateDifference:
    """A piece of a request's state that differs from the twins', and its last write."""

    name: str  # such as "InputBatch.num_computed"
    #: The step after which it was first seen to differ.
    step: int
    expected: str
    got: str
    #: The line that last wrote it, and then the line that called that line's function.
    written_at: tuple[Line, ...] = ()


@dataclass(frozen=True)
class Evidence:
    #: The lines that the failing scenario ran, up to the step in which it went wrong.
    lines: LinesByFile = field(default_factory=dict)
    #: For each twin that passes, by its label, the lines and branches that it does not run.
    only_failing: dict[str, LinesByFile] = field(default_factory=dict)
    #: For each of those twins, the first lines of the functions that it calls less often in a step.
    more_often: dict[str, LinesByFile] = field(default_factory=dict)
    #: The lines and branches that first ran in the step that went wrong, or in the one before.
    recent: LinesByFile = field(default_factory=dict)
    #: The first pieces of the request's state that differ, in the order of their writes.
    differences: tuple[StateDifference, ...] = ()
