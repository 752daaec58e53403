"""What can go wrong in interpreted code, and where it did."""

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


class FatalFaultError(Exception):
    """A fault after which the call cannot go on."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(f"{fault.site.function}() {fault.problem} ({fault.site})")
        self.fault = fault


class ThrownError(Exception):
    """The C++ throws an exception, so it refuses its arguments."""


class NotInterpretedError(Exception):
    """The code has reached something that the interpreter does not know. That is not a bug."""
