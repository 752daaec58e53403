"""What a run is doing: one live line on a terminal, and a line now and then in a log."""

import shutil
import sys
import time
from typing import TextIO

from mtpcheck._internal.report.terminal import check_line
from mtpcheck._internal.report.text import printable
from mtpcheck._internal.results.model import CheckResult

_LOG_EVERY = 15.0
_DRAW_EVERY = 0.1


class Progress:
    def __init__(self, stream: TextIO | None = None) -> None:
        self._stream = stream or sys.stderr
        self._live = self._stream.isatty()
        self._started = self._shown = time.monotonic()
        self._stage = ""

    def stage(self, text: str) -> None:
        self._stage = printable(text)
        self.tick()

    def tick(self) -> None:
        now = time.monotonic()
        if not self._stage or now - self._shown < (_DRAW_EVERY if self._live else _LOG_EVERY):
            return
        self._shown = now
        line = f"[{now - self._started:4.0f} s] {self._stage}"
        if self._live:
            self._write(f"\r\x1b[K{line[: shutil.get_terminal_size().columns - 1]}")
        else:
            self._write(f"{line}\n")

    def say(self, text: str) -> None:
        """A line that stays."""
        self.clear()
        self._write(f"{printable(text)}\n")

    def done(self, result: CheckResult) -> None:
        self.say(check_line(result))

    def clear(self) -> None:
        self._stage = ""
        if self._live:
            self._write("\r\x1b[K")

    def _write(self, text: str) -> None:
        self._stream.write(text)
        self._stream.flush()
