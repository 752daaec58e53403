"""What the engine has done during the current request, apart from its results.

Line probes and stand-ins add to the one trace of this process. The dispatcher empties it before a
request and reads it afterwards, so the trace of a scenario does not depend on what ran before it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from mtpcheck._internal.results.model import Finding
from mtpcheck._internal.worker.debugger.stops import DEBUGGER
from mtpcheck._internal.worker.fault_record import Fault, Site


@dataclass
class Trace:
    #: The keys are the probes that were hit. See `line_coverage`.
    probes: dict[str, None] = field(default_factory=dict)
    #: Reasons why stand-ins that ran may not do what the engine's own code does.
    doubts: set[str] = field(default_factory=set)
    #: For a condition in a changed file, the least distance between the numbers that it compared,
    #: and 0 for each outcome that it had. See `condition_probes`.
    conditions: dict[str, float] = field(default_factory=dict)
    #: The faults that interpreted kernels have survived, by their rule and statement.
    faults: dict[tuple[str, Site], Fault] = field(default_factory=dict)
    #: The keys are what an adapter has seen go wrong while it started an engine.
    findings: dict[Finding, None] = field(default_factory=dict)

    def note_fault(self, fault: Fault) -> None:
        """Record a fault that a kernel has just had, while the kernel or its caller still runs."""
        self.faults.setdefault((fault.rule, fault.site), fault)
        DEBUGGER.on_kernel_fault(fault)

    def note_condition(self, key: str, distance: float) -> None:
        self.conditions[key] = min(distance, self.conditions.get(key, distance))

    def add(self, other: "Trace") -> None:
        self.probes.update(other.probes)
        self.doubts.update(other.doubts)
        self.findings.update(other.findings)
        for place, fault in other.faults.items():
            self.faults.setdefault(place, fault)
        for key, distance in other.conditions.items():
            self.note_condition(key, distance)

    def take(self) -> "Trace":
        """Return a copy, and empty this trace."""
        taken = Trace()
        taken.add(self)
        self.findings.clear()
        self.faults.clear()
        self.probes.clear()
        self.doubts.clear()
        self.conditions.clear()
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
