"""What the engine has done during the current request, apart from its results.

Line probes and stand-ins add to the one trace of this process. The dispatcher empties it before a
request and reads it afterwards, so the trace of a scenario does not depend on what ran before it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass
class Trace:
    #: The keys are the probes that were hit. See `line_coverage`.
    probes: dict[str, None] = field(default_factory=dict)
    #: Reasons why stand-ins that ran may not do what the engine's own code does.
    doubts: set[str] = field(default_factory=set)

    def add(self, other: "Trace") -> None:
        self.probes.update(other.probes)
        self.doubts.update(other.doubts)

    def take(self) -> "Trace":
        """Return a copy, and empty this trace."""
        taken = Trace(dict(self.probes), set(self.doubts))
        self.probes.clear()
        self.doubts.clear()
        return taken

    @contextmanager
    def part(self) -> Iterator["Trace"]:
        """Yield a trace that, once the block has ended, holds what the block alone has done."""
        earlier, own = self.take(), Trace()
        try:
            yield own
        finally:
            own.add(self)
            self.add(earlier)


TRACE = Trace()
