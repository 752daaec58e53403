"""Shows what a run is doing: one live line on a terminal, and a line now and then in a log."""

import shutil
import sys
import threading
import time
from contextlib import suppress
from typing import TextIO

from mtpcheck._internal.install.console import CONSOLE
from mtpcheck._internal.report.text import count, printable
from mtpcheck._internal.results.model import CheckResult

_SECONDS_BETWEEN_LOG_LINES = 15.0
_SECONDS_BETWEEN_REDRAWS = 0.1


class Progress:
    """Checks that run side by side may call it from their threads."""

    def __init__(self, stream: TextIO | None = None) -> None:
        #: Turn this off if known findings may still change a verdict after its check has ended.
        self.shows_verdicts = True
        self._stream = stream or sys.stderr
        self._live = self._stream.isatty()
        self._started = self._shown = time.monotonic()
        self._stages: dict[str, str] = {}
        self._ended: dict[str, CheckResult] = {}
        self._lock = threading.RLock()

    def stage(self, text: str, check: str = "") -> None:
        """Say what one check is doing, or without `check`, what the whole command is doing."""
        with self._lock:
            self._stages.pop("", None)
            self._stages[check] = printable(text)
            self.tick()

    def tick(self) -> None:
        """Show the stages again, if it is time to."""
        with self._lock:
            now = time.monotonic()
            pause = _SECONDS_BETWEEN_REDRAWS if self._live else _SECONDS_BETWEEN_LOG_LINES
            if not self._stages or now - self._shown < pause or CONSOLE.is_in_use():
                return
            self._shown = now
            line = f"[{now - self._started:4.0f} s] {'; '.join(self._stages.values())}"
            line += self._tally()
            if self._live:
                self._write(f"\r\x1b[K{line[: shutil.get_terminal_size().columns - 1]}")
            else:
                self._write(f"{line}\n")

    def say(self, text: str) -> None:
        """Write a line that stays on the screen."""
        with self._lock:
            self._stages.pop("", None)
            self._erase_live_line()
            self._write(f"{printable(text)}\n")

    def done(self, result: CheckResult) -> None:
        """Count a check as ended. Its verdict is printed once, with the command's result."""
        with self._lock:
            self._stages.pop(result.check, None)
            self._ended[result.check] = result

    def clear(self) -> None:
        with self._lock:
            self._stages.clear()
            self._ended.clear()
            self._erase_live_line()

    def _tally(self) -> str:
        if not self._ended:
            return ""
        tally = f"{count(len(self._ended), 'check')} ended"
        failed = [name for name, result in self._ended.items() if result.verdict == "fail"]
        if failed and self.shows_verdicts:
            tally += f"; failed: {', '.join(failed)}"
        return f" ({tally})"

    def _erase_live_line(self) -> None:
        if self._live:
            self._write("\r\x1b[K")

    def _write(self, text: str) -> None:
        with suppress(OSError):  # A full log must not end the run.
            self._stream.write(text)
            self._stream.flush()
