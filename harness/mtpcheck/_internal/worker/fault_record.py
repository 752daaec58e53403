"""A fault of an interpreted kernel as plain data, which a trace holds."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Site:
    """A statement of the interpreted source."""

    path: str  # within the source tree
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"


@dataclass(frozen=True)
class Fault:
    """A bug in the interpreted code, or in what it was given."""

    #: "out-of-bounds", "uninitialised-value", "invalid-launch", "endless-loop" or "crash".
    rule: str
    #: What the statement does, as the rest of a sentence whose subject is the function.
    problem: str
    site: Site
    #: The statement's first line.
    source: str
