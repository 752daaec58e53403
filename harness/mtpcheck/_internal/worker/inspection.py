"""Lets the search for a fault look into interpreted C++, which Python's tracing cannot follow."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from mtpcheck._internal.worker.fault_record import Site


@dataclass
class Inspection:
    #: It is called before each write to memory that outlives the call.
    before_write: Callable[[Site], None] | None = None
    #: The operators of these files run as they are under the given root.
    earlier_roots: dict[str, Path] = field(default_factory=dict)


INSPECTION = Inspection()


@contextmanager
def untraced() -> Iterator[None]:
    """Suspend the trace function for code of mtpcheck's own, which it would only slow down."""
    tracer = sys.gettrace()
    if tracer:
        sys.settrace(None)
    try:
        yield
    finally:
        if tracer:
            sys.settrace(tracer)
