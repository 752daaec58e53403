"""Runs mtpcheck with input: from a pipe, or typed on a pseudo-terminal."""

import os
import select
import subprocess
import sys
import termios

import psutil

# A session leader takes the first terminal that it opens for its own, and so gets its Ctrl-C.
_ON_TERMINAL = (
    "import os, signal, sys; os.close(os.open(os.ttyname(0), os.O_RDWR)); "
    "signal.signal(signal.SIGINT, signal.SIG_DFL); os.execv(sys.executable, sys.argv[1:])"
)
_PATIENCE_SECONDS = 300


def piped(commands, *args, **options):
    command = [sys.executable, "-m", "mtpcheck", *map(str, args)]
    return subprocess.run(
        command,
        input=commands,
        capture_output=True,
        text=True,
        timeout=_PATIENCE_SECONDS,
        **options,
    )


class Terminal:
    def __init__(self, *args, cwd, env):
        self._keyboard, self._device = os.openpty()
        self.settings_at_start = self.settings
        command = [sys.executable, "-m", "mtpcheck", *map(str, args)]
        self.process = subprocess.Popen(
            [sys.executable, "-Sc", _ON_TERMINAL, *command],
            stdin=self._device,
            stdout=self._device,
            stderr=self._device,
            cwd=cwd,
            env={name: value for name, value in env.items() if name != "CI"},
            start_new_session=True,
        )
        self._unread = b""

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
        os.close(self._keyboard)
        os.close(self._device)

    @property
    def settings(self):
        return termios.tcgetattr(self._device)

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def type(self, keys):
        os.write(self._keyboard, keys.encode())

    def read_until(self, text):
        """Give what is shown up to the end of this text."""
        for _ in range(10 * _PATIENCE_SECONDS):
            has_ended = self.process.poll() is not None
            while select.select([self._keyboard], [], [], 0.1)[0]:
                self._unread += os.read(self._keyboard, 1 << 16)
            if text.encode() in self._unread or has_ended:
                break
        shown, found, self._unread = self._unread.partition(text.encode())
        assert found, shown.decode(errors="replace")
        return (shown + found).decode(errors="replace")

    def wait(self):
        return self.process.wait(_PATIENCE_SECONDS)
