"""Adapts pdb to a worker: it shows only the engine's frames, and quitting raises nothing."""

import os
import pdb
import sys
import traceback
from functools import cache
from pathlib import Path
from types import FrameType, TracebackType
from typing import Any

from mtpcheck._internal.results.debugging import DebuggerState, Flag
from mtpcheck._internal.worker.debugger.streams import PipedCommands, UserStreams

_HARNESS = f"{Path(__file__).parents[3]}{os.sep}"

Stack = list[tuple[FrameType, int]]


_real_path = cache(os.path.realpath)


def is_in(package: Path | None, frame: FrameType) -> bool:
    return package is not None and _real_path(frame.f_code.co_filename).startswith(f"{package}/")


def _is_harness(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_HARNESS)


class Prompt(pdb.Pdb):
    """One for each process, so that the user's breakpoints last from one stop to the next."""

    #: pdb's own record of the line at which each frame of a traceback was left.
    tb_lineno: dict[FrameType, int]

    def __init__(self, streams: UserStreams, state: DebuggerState, package: Path | None) -> None:
        commands: Any = None if streams.is_terminal else PipedCommands(streams.input)
        with streams.as_standard_streams():  # The module readline looks at them as it is imported.
            super().__init__(stdin=commands, nosigint=True)
        self.use_rawinput = streams.is_terminal
        self._streams, self._state, self._package = streams, state, package
        self._banner = ""
        #: After a crash, the frames from the outermost to the one that raised the exception.
        self._dead_stack: Stack | None = None

    def stop_in(self, frame: FrameType, banner: str) -> None:
        """Stop on the line that a running frame has reached. The user may then step on."""
        self.reset()
        for outer, _ in traceback.walk_stack(frame):
            outer.f_trace, self.botframe = self.trace_dispatch, outer
        self.set_step()
        self._banner = banner
        self._interact_untraced(frame)
        if self.breaks or self.stoplineno != -1:
            sys.settrace(self.trace_dispatch)

    def stop_after_crash(self, entry: TracebackType, banner: str) -> None:
        """Let the user look at the frames of an exception that has ended them."""
        self.reset()
        self._banner, self._dead_stack = banner, list(traceback.walk_tb(entry))
        self._interact_untraced(entry.tb_frame)
        self._dead_stack = None
        self.detach()

    def detach(self) -> None:
        """Let the engine run at full speed, and under its time limit again."""
        sys.settrace(None)
        self._state.detach()

    def _interact_untraced(self, frame: FrameType) -> None:
        sys.settrace(None)
        self.interaction(frame, None)

    def interaction(self, frame: FrameType | None, traceback: Any) -> None:
        self._state.set(Flag.STOPPED)
        self._state.take_prompt()
        try:
            if self._state.has(Flag.QUIT):  # The user has quit at another process's prompt.
                self.set_quit()
                return
            with self._streams.as_standard_streams():
                if os.isatty(1):
                    print("\r\x1b[K", end="")  # This erases the main process's line of progress.
                if self._banner:
                    self.message(self._banner)
                super().interaction(frame, traceback)
        except OSError:  # The reader of the output has gone, which is no crash of the engine.
            self.set_quit()
        finally:
            self._banner = ""
            self._state.leave_prompt()
            if not self.breaks and self.stoplineno == -1:
                self._state.detach()

    def _is_engine(self, frame: FrameType) -> bool:
        return is_in(self._package, frame)

    def lookupmodule(self, filename: str) -> str | None:
        """Let `break` take a path as findings give it. The engine's root is not on `sys.path`."""
        if self._package and (self._package.parent / filename).is_file():
            return str(self._package.parent / filename)
        return super().lookupmodule(filename)

    def get_stack(self, f: FrameType | None, t: TracebackType | None) -> tuple[Stack, int]:
        """Leave out the frames above the engine's first, and those of mtpcheck."""
        stack = self._dead_stack or super().get_stack(f, t)[0]
        engine = [number for number, (frame, _) in enumerate(stack) if self._is_engine(frame)]
        if engine:
            stack = [entry for entry in stack[engine[0] :] if not _is_harness(entry[0])]
        if self._dead_stack is None:
            frames = [frame for frame, _ in stack]
            return stack, frames.index(f) if f in frames else len(stack) - 1
        self.tb_lineno.update(stack)  # `list` then marks the line that raised the exception.
        own = (number for number, (frame, _) in enumerate(stack) if self._is_engine(frame))
        return stack, max(own, default=len(stack) - 1)

    def stop_here(self, frame: FrameType) -> bool:
        """Step over mtpcheck's own code, and over the libraries that it calls."""
        if not super().stop_here(frame):
            return False
        for outer, _ in traceback.walk_stack(frame):
            if _is_harness(outer) or self._is_engine(outer):
                return not _is_harness(outer)
        return True

    def set_quit(self) -> None:
        """pdb would raise BdbQuit in the engine. The main process decides what quitting ends."""
        self._state.set(Flag.QUIT)
        self.clear_all_breaks()
        self.set_continue()

    def do_quit(self, arg: str) -> bool:
        """q(uit) | exit

        Leave the debugger for good. A replay then plays on to its verdict.
        """
        self.set_quit()
        return True

    do_q = do_exit = do_quit

    def do_run(self, arg: str) -> None:
        """run | restart

        Not available here. Run the replay again.
        """
        self.error("The engine cannot be restarted from here. Quit, and run the replay again.")

    do_restart = do_run
