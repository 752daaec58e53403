"""Connects a worker's standard streams to the user while the debugger has control."""

import os
import sys
import termios
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple


class UserStreams(NamedTuple):
    """The file descriptors of the main process's standard input and output."""

    input: int
    output: int

    @property
    def is_terminal(self) -> bool:
        return os.isatty(self.input)

    @contextmanager
    def as_standard_streams(self) -> Iterator[None]:
        """Within the block, line editing works, and `print` reaches the user and not the log."""
        objects = sys.stdin, sys.stdout, sys.stderr
        descriptors = [os.dup(number) for number in range(3)]
        # An engine may have replaced these objects, and `input` edits lines only on the originals.
        sys.stdin, sys.stdout, sys.stderr = sys.__stdin__, sys.__stdout__, sys.__stderr__
        for number, descriptor in enumerate((self.input, self.output, self.output)):
            os.dup2(descriptor, number)
        try:
            with self._without_suspend_key():
                yield
        finally:
            sys.stdin, sys.stdout, sys.stderr = objects
            for number, descriptor in enumerate(descriptors):
                os.dup2(descriptor, number)
                os.close(descriptor)

    @contextmanager
    def _without_suspend_key(self) -> Iterator[None]:
        """Ctrl-Z would suspend only the main process, and leave this one reading the keyboard."""
        if not self.is_terminal:
            yield
            return
        before, changed = termios.tcgetattr(self.input), termios.tcgetattr(self.input)
        changed[-1][termios.VSUSP] = os.fpathconf(self.input, "PC_VDISABLE")
        termios.tcsetattr(self.input, termios.TCSANOW, changed)
        try:
            yield
        finally:
            with suppress(termios.error):  # The terminal has been closed.
                termios.tcsetattr(self.input, termios.TCSANOW, before)


class PipedCommands:
    """Reads commands from a pipe or a file, and echoes them as a terminal would.

    It reads no further than the line that it returns, because the next may be for another rank.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def readline(self) -> str:
        line = b""
        with suppress(OSError):  # Under nohup, the standard input cannot be read.
            while not line.endswith(b"\n") and (byte := os.read(self._descriptor, 1)):
                line += byte
        text = line.decode("utf-8-sig", errors="replace")
        print(text.rstrip("\r\n"), end="\n" if text else "")
        return text
