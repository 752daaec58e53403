"""Records the lines and branches of an engine that run, in Python and in kernels.

Unlike `line_coverage`, this traces every file of the engine. That is slow, so it serves only the
few small scenarios that locate a fault.
"""

import inspect
import os
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

from mtpcheck._internal.results.evidence import LinesByFile
from mtpcheck._internal.worker.line_coverage import lines_of
from mtpcheck._internal.worker.trace import TRACE

#: A file, a line, and the line that ran next in the same call. 0 is the call's start or end.
Arc = tuple[str, int, int]
#: A file and a line.
Place = tuple[str, int]


class Execution:
    """What runs between `start` and `stop`."""

    def __init__(self, package: Path) -> None:
        self.root, self._prefix = package.parent, f"{package}{os.sep}"
        #: The step in which each arc first ran.
        self.arcs: dict[Arc, int] = {}
        #: The most calls that each function had in one step, by its first line.
        self.most_calls: Counter[Place] = Counter()
        self._calls: Counter[Place] = Counter()
        self._step = 0
        #: It is given the object of each method that is called.
        self.on_object: Callable[[object], None] | None = None
        #: It is given the line that is about to run, also on return from a call, and its caller's.
        self.on_line: Callable[[Place, Place | None], None] | None = None
        self._earlier_tracer: Any = None
        self._earlier_probes: dict[str, None] = {}
        self._has_traced = False

    def start(self) -> None:
        self._take_probes()
        self._earlier_tracer = sys.gettrace()
        sys.settrace(self._on_call)

    def end_step(self) -> None:
        """Add what only probes can see: interpreted C++, and an engine in other processes."""
        for filename, lines in lines_of(self._take_probes()).items():
            if not (self._has_traced and filename.endswith(".py")):
                for line in filter(None, lines):
                    self.arcs.setdefault((filename, line, line), self._step)
        self.most_calls |= self._calls
        self._calls.clear()
        self._step += 1

    def stop(self) -> None:
        sys.settrace(self._earlier_tracer)
        self.end_step()
        TRACE.probes.update(self._earlier_probes)

    def relative(self, filename: str) -> str:
        return Path(os.path.relpath(filename, self.root)).as_posix()

    def lines_of(self, arcs: list[Arc]) -> LinesByFile:
        """Return the lines at both ends of these arcs."""
        by_file: dict[str, set[int]] = {}
        for filename, first, second in arcs:
            by_file.setdefault(filename, set()).update((first, second))
        relative = {self.relative(name): sorted(lines - {0}) for name, lines in by_file.items()}
        return {path: lines for path, lines in sorted(relative.items()) if path[:3] != "../"}

    def called_more_than_in(self, other: "Execution") -> LinesByFile:
        """Return the first lines of the functions that both runs call, and this one more often."""
        more = (place for place, n in self.most_calls.items() if n > other.most_calls[place] > 0)
        return self.lines_of([(filename, line, line) for filename, line in more])

    def _take_probes(self) -> dict[str, None]:
        probes = dict(TRACE.probes)
        self._earlier_probes.update(probes)
        TRACE.probes.clear()
        return probes

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        code = frame.f_code
        filename = code.co_filename
        if not filename.startswith(self._prefix) or code.co_name == "<module>":
            return None
        self._has_traced = True
        if not code.co_flags & inspect.CO_GENERATOR:  # Each of its items would count as a call.
            self._calls[filename, code.co_firstlineno] += 1
        if self.on_object and code.co_argcount and code.co_varnames[0] == "self":
            self.on_object(frame.f_locals.get("self"))
        arcs, previous = self.arcs, 0

        def on_event(frame: FrameType, event: str, argument: object) -> Any:
            nonlocal previous
            line = frame.f_lineno or 0 if event == "line" else 0
            arcs.setdefault((filename, previous, line), self._step)
            previous = line
            if self.on_line and (running := frame if line else self._caller_of(frame)):
                caller = self._caller_of(running)
                self.on_line(_place_of(running), _place_of(caller) if caller else None)
            return on_event

        return on_event

    def _caller_of(self, frame: FrameType) -> FrameType | None:
        caller = frame.f_back
        while caller and not caller.f_code.co_filename.startswith(self._prefix):
            caller = caller.f_back
        return caller


def _place_of(frame: FrameType) -> Place:
    return frame.f_code.co_filename, frame.f_lineno
