"""Decides when a worker stops in the debugger, and tells the user why it did."""

import linecache
import os
import pdb
import signal
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from types import FrameType
from typing import Any

from mtpcheck._internal.results.debugging import DebuggerState, Flag, Stops
from mtpcheck._internal.results.model import Finding
from mtpcheck._internal.worker.debugger.prompt import Prompt, is_in
from mtpcheck._internal.worker.debugger.streams import UserStreams
from mtpcheck._internal.worker.fault_record import Fault

#: How many lines of a kernel are shown before and after the line at fault.
_CONTEXT_LINES = 4
_OUTSIDE_STEPS = (
    "outside the scenario's steps, in a run that starts the engine or tells what is right"
)


@dataclass(frozen=True)
class Handover:
    """What a rank must know of the debugger in the worker that calls it."""

    stops: Stops
    moment: str
    #: Whether the call is the step at which to stop.
    stops_now: bool


class Debugger:
    """The laws tell it what happens. It does nothing until `install` has been called."""

    def __init__(self) -> None:
        self._state: DebuggerState | None = None
        self._streams: UserStreams | None = None
        self._prompt: Prompt | None = None
        #: The folder of the engine's package.
        self.package: Path | None = None
        self._stops, self._is_replay = Stops(), False
        #: The step that has begun last, and the frame that plays it.
        self._step: tuple[int, FrameType] | None = None
        #: In a rank, the moment as the worker has described it.
        self._moment_of_caller = ""
        #: The places at which it has stopped for a crash or a kernel's fault in this request.
        self._stopped_at: set[str] = set()
        #: See `Recording.faults`.
        self.fault_steps: dict[str, int] = {}

    def install(self, descriptors: Sequence[int]) -> None:
        """Take over `breakpoint()` and `pdb.set_trace()`. See `Console.descriptors`."""
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        state, *streams = descriptors
        self._state = DebuggerState(state)
        self._streams = UserStreams(*streams) if streams else None
        pdb.set_trace = self._on_breakpoint
        if os.environ.get("PYTHONBREAKPOINT") != "0":
            sys.breakpointhook = self._on_breakpoint

    def is_in_use_elsewhere(self) -> bool:
        return self._state is not None and self._state.is_in_use()

    @contextmanager
    def request(self, stops: Stops | None) -> Iterator[None]:
        """Surround one request. Only a replay gives `stops`."""
        self._stops, self._is_replay = stops or Stops(), stops is not None
        self._stopped_at.clear()
        if stops:
            self.fault_steps.clear()
        if self._stops.at_hang and self._state:
            signal.signal(signal.SIGUSR2, self._on_time_limit)
            self._state.set(Flag.AWAITS_HANG)
        if self._stops.line and self._stops.step is None:
            self._await_engine()
        try:
            yield
        finally:
            if self._stops.at_hang and self._state:
                self._state.set(Flag.AWAITS_HANG, False)
            if self._prompt:
                self._prompt.detach()
            self._stop_awaiting()
            self._stops, self._step = Stops(), None

    def handover(self) -> Handover:
        """Pass a stop that is due on to the ranks, as the engine runs only there."""
        handover = Handover(self._stops, self._moment(), stops_now=self._stop_awaiting())
        if handover.stops_now:
            self._stops = replace(self._stops, step=None)
        return handover

    def take_over(self, handover: Handover, rank: int, size: int) -> None:
        """In a rank's process, prepare for one call. Only the first rank stops at a step."""
        self._stops, self._step = handover.stops, None
        self._moment_of_caller = f" on rank {rank} of {size}{handover.moment}"
        if handover.stops_now and rank == 0:
            self._await_engine()

    def before_step(self, number: int, player: FrameType | None = None) -> None:
        """The step lasts until the next one, or until the frame `player` or the caller returns."""
        self._step = number, player or sys._getframe(1)
        if number == self._stops.step:
            self._await_engine()

    def on_crash(self, error: BaseException, finding: Finding) -> None:
        place = f"{finding.path}:{finding.line}"
        self._note_step_of(place, error)
        if not self._stops.at_crash or place in self._stopped_at:
            return
        self._stopped_at.add(place)
        if error.__traceback__ and (prompt := self._open_prompt()):
            banner = f"Stopped after a crash{self._moment(error)}.\n{finding.message}"
            if fault := getattr(error, "fault", None):
                banner += f"\n{self._kernel_listing(fault)}"
            prompt.stop_after_crash(error.__traceback__, banner)

    def on_kernel_fault(self, fault: Fault) -> None:
        self._note_step_of(str(fault.site))
        if self._stops.at_kernel_fault != (fault.rule, fault.site.path):
            return
        if (frame := self._innermost_engine_frame(sys._getframe())) is None:
            return
        if str(fault.site) not in self._stopped_at:
            self._stopped_at.add(str(fault.site))
            problem = f"{fault.site.function}() {fault.problem}."
            self._stop_in(frame, "at a kernel's fault", problem, self._kernel_listing(fault))

    def _on_breakpoint(self, *args: Any, header: str | None = None, **kwargs: Any) -> None:
        frame = sys._getframe(1)
        if self._streams is None and self._state:
            self._state.skipped_breakpoint = f"{frame.f_code.co_filename}:{frame.f_lineno}"
        else:
            self._stop_in(frame, "at breakpoint()", header or "")

    def _on_time_limit(self, number: int, interrupted: FrameType | None) -> None:
        assert self._state is not None
        if frame := self._innermost_engine_frame(interrupted):
            self._stop_in(frame, "at the time limit", "The engine seems to hang here.")
        self._state.set(Flag.AWAITS_HANG, False)

    def _await_engine(self) -> None:
        """Stop when the engine next runs a line, or the line in `Stops`."""
        if self._can_stop():
            sys.settrace(self._on_event)

    def _stop_awaiting(self) -> bool:
        if was_awaiting := sys.gettrace() == self._on_event:
            sys.settrace(None)
        return was_awaiting

    def _on_event(self, frame: FrameType, event: str, argument: object) -> Any:
        stops = self._stops
        if event == "call":
            is_wanted = is_in(self.package, frame) and (
                stops.line is None or frame.f_code.co_filename.endswith(f"/{stops.path}")
            )
            return self._on_event if is_wanted else None
        if event == "line" and (frame.f_lineno == stops.line if stops.line else _is_code(frame)):
            self._stops = replace(stops, step=None, line=None)
            if stops.step is None and (prompt := self._open_prompt()):
                prompt.set_break(prompt.canonic(frame.f_code.co_filename), frame.f_lineno)
            self._stop_in(frame, "", stops.explanation)
        return frame.f_trace

    def _stop_in(self, frame: FrameType, cause: str, *details: str) -> None:
        if prompt := self._open_prompt():
            heading = f"Stopped {cause}".rstrip() + f"{self._moment()}."
            prompt.stop_in(frame, "\n".join(filter(None, (heading, *details))))

    def _can_stop(self) -> bool:
        state = self._state
        return bool(self._streams and state and not any(map(state.has, (Flag.QUIT, Flag.MUTED))))

    def _open_prompt(self) -> Prompt | None:
        if not (self._can_stop() and self._streams and self._state):
            return None
        self._prompt = self._prompt or Prompt(self._streams, self._state, self.package)
        return self._prompt

    def _moment(self, error: BaseException | None = None) -> str:
        """Say when the engine stopped, in words that follow "Stopped"."""
        if self._moment_of_caller or not self._is_replay:
            return self._moment_of_caller
        step = self._running_step(error)
        return f" {_OUTSIDE_STEPS}" if step is None else f" in step {step}"

    def _note_step_of(self, place: str, error: BaseException | None = None) -> None:
        if (step := self._running_step(error)) is not None:
            self.fault_steps.setdefault(place, step)

    def _running_step(self, error: BaseException | None) -> int | None:
        """Return the step that is running, or that was when `error` was raised."""
        if self._step is None:
            return None
        number, player = self._step
        stack = [*traceback.walk_stack(sys._getframe())]
        stack += traceback.walk_tb(error.__traceback__ if error else None)
        return number if any(frame is player for frame, _ in stack) else None

    def _innermost_engine_frame(self, start: FrameType | None) -> FrameType | None:
        frames = (frame for frame, _ in traceback.walk_stack(start))
        return next((f for f in frames if is_in(self.package, f)), None)

    def _kernel_listing(self, fault: Fault) -> str:
        """Show a kernel's line. pdb can list it only if the kernel is written in Python."""
        site = fault.site
        place = f"The kernel's line is {site}."
        if site.path.endswith(".py") or self.package is None:
            return place
        try:
            lines = (self.package.parent / site.path).read_text(errors="replace").split("\n")
        except OSError:
            lines = []
        listing = [
            f"{number:>5} {'->' if number == site.line else '  '} {text}"
            for number, text in enumerate(lines, 1)
            if abs(number - site.line) <= _CONTEXT_LINES
        ]
        caller = "pdb cannot enter C++, so it is at the call, which has returned."
        return "\n".join([place, *listing, caller])


def _is_code(frame: FrameType) -> bool:
    """A function's first coverage probe has the line of its docstring."""
    source = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
    return not source.lstrip().startswith('"""')


DEBUGGER = Debugger()
