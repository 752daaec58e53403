"""One worker process as the main process sees it: send a request, and get a reply or a loss.

Each worker leads a process group, so that whatever the engine starts ends with it. A watchdog ends
that group if the main process is killed before it can do so itself.
"""

import json
import os
import select
import signal
import socket
import subprocess
import tempfile
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from mtpcheck._internal.install.console import CONSOLE
from mtpcheck._internal.install.cuda_parser.command import parser_environment
from mtpcheck._internal.install.time_limit import TimeLimit

Message = dict[str, Any]

_WORKER_SCRIPT = Path(__file__).parents[1] / "worker" / "main.py"
_OUTPUT_LINES_KEPT = 40
_MOST_OUTPUT_LINES = 140
_STACK_HEADING = "(most recent call first)"  # as faulthandler writes it
#: Lines that begin so may come before a reply. They say that an engine's start begins or ends.
_NOTICE = b'{"starting":'
_POLL_SECONDS = 0.5
_FORK_SECONDS = 60.0
#: By default glibc returns large blocks to the system at once, and each temporary array of a step
#: then pays for fresh pages. With these, it keeps up to 256 MiB in blocks of up to 32 MiB.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}
# `read` returns when the main process ends, even if that process is killed outright.
_WATCHDOG = 'read -r line; kill -s KILL -- "-$1"; [ -z "$2" ] || rm -rf -- "$2"'


class RefusedError(Exception):
    """The worker could not do what it was asked. That says nothing about the engine's code."""


class WorkerLostError(Exception):
    """The worker died or hung. `output` is what it wrote since the request, with its stack."""

    def __init__(self, what: str, output: str, hung: bool) -> None:
        super().__init__(what)
        self.output, self.hung = output, hung


def watchdog(group: int, scratch: str = "") -> subprocess.Popen[bytes]:
    """Start a process that ends a process group and deletes a folder when this process ends."""
    return subprocess.Popen(
        ["/bin/sh", "-c", _WATCHDOG, "mtpcheck-watchdog", str(group), scratch],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def _path_with_folder_of(python: str) -> str:
    """Put the interpreter's folder first on `PATH`, as activating its environment would."""
    path, folder = os.environ.get("PATH", os.defpath), Path(python).parent
    return f"{folder}{os.pathsep}{path}" if folder.is_absolute() else path


class WorkerProcess(ABC):
    """One thread at a time may talk to a worker. Any thread may `kill` it."""

    pid: int
    _watchdog: subprocess.Popen[bytes]

    def __init__(self, log: Path) -> None:
        #: The laws that have been set up in this process.
        self.laws: set[str] = set()
        #: Whether it was killed, as it is after any request that ends without a reply.
        self.killed = False
        self._log = log
        self._channel, self._worker_channel = socket.socketpair()
        # Each worker writes to a file of its own, so that a loss shows only this worker's stack.
        self._output, name = tempfile.mkstemp(prefix="mtpcheck-")
        self._worker_output = os.open(name, os.O_WRONLY | os.O_APPEND)
        Path(name).unlink()
        self._recent_output = b""
        self._ending = threading.RLock()
        self._ended = False

    @abstractmethod
    def exit_status(self) -> int | None:
        """Return None while the process runs, and a signal's negated number if one ended it."""

    @abstractmethod
    def _reap(self) -> None:
        """Wait for the killed process, so that it does not stay behind as a zombie."""

    def send(self, request: Message, descriptors: Sequence[int] = ()) -> None:
        self._copy_output()
        self._recent_output = b""
        line = json.dumps(request).encode() + b"\n"
        with suppress(ConnectionError):  # `receive` then reports the death.
            sent = socket.send_fds(self._channel, [line], descriptors) if descriptors else 0
            self._channel.sendall(line[sent:])

    def receive(
        self, limit: float, tick: Callable[[], None] = lambda: None, start_limit: float = 0
    ) -> Message:
        """Wait up to `limit` seconds for the reply, and call `tick` now and then meanwhile.

        The starts of engines do not count. Each may take `start_limit`, or by default `limit`.
        """
        try:
            return self._read_reply(TimeLimit(limit, start_limit or limit), tick)
        except BaseException:
            self.kill()  # A late reply would be taken for that of the next request.
            raise

    def has_hung_up(self) -> bool:
        """Say whether an idle worker has ended. Its socket then has an end of file to read."""
        return self._is_readable(0)

    def _is_readable(self, seconds: float) -> bool:
        waiting = select.poll()
        waiting.register(self._channel, select.POLLIN)
        return bool(waiting.poll(1000 * seconds))

    def _read_reply(self, limit: TimeLimit, tick: Callable[[], None]) -> Message:
        line = b""
        while not line.endswith(b"\n"):
            readable, data = self._is_readable(_POLL_SECONDS), b""
            if readable:
                with suppress(ConnectionError):
                    data = self._channel.recv(1 << 20)
            line += data
            while line.startswith(_NOTICE) and b"\n" in line:
                notice, _, line = line.partition(b"\n")
                limit.set_starting(json.loads(notice)["starting"])
            self._copy_output()
            if not data and (readable or self.exit_status() is not None):
                raise WorkerLostError(self._cause_of_death(), self._last_lines(), hung=False)
            if CONSOLE.is_in_use():
                limit.restart()
            elif not data and (overrun := limit.overrun()):
                CONSOLE.debug_hang(self.pid)
                with suppress(ProcessLookupError):
                    os.kill(self.pid, signal.SIGUSR1)  # The worker then writes its stack.
                time.sleep(_POLL_SECONDS)
                raise WorkerLostError(overrun, self._last_lines(), hung=True)
            tick()
        reply: Message = json.loads(line)
        return reply

    def kill(self) -> None:
        with self._ending, suppress(ProcessLookupError, PermissionError):
            self.killed = True
            if not self._ended:  # Afterwards the id may be another process's.
                os.killpg(self.pid, signal.SIGKILL)

    def end(self) -> None:
        """Kill the process group, and free all that belongs to it."""
        with self._ending:
            if self._ended:
                return
            self.kill()
            self._ended = True
        self._watchdog.kill()
        self._watchdog.communicate()
        self._reap()
        CONSOLE.restore_terminal()
        self._copy_output()
        self._close_own_ends()

    def _close_worker_ends(self) -> None:
        self._worker_channel.close()
        os.close(self._worker_output)

    def _close_own_ends(self) -> None:
        self._channel.close()
        os.close(self._output)

    def _cause_of_death(self) -> str:
        deadline = time.monotonic() + 5
        while (status := self.exit_status()) is None:
            if time.monotonic() > deadline:
                return "the worker closed its pipe"
            time.sleep(0.01)
        if status < 0:
            return f"the worker was killed by signal {-status} ({signal.strsignal(-status)})"
        return f"the worker exited with status {status}"

    def _copy_output(self) -> None:
        """Append what the worker has written since the last call to the run's log."""
        while data := os.read(self._output, 1 << 20):
            self._recent_output = (self._recent_output + data)[-(1 << 20) :]
            with self._log.open("ab") as log:
                log.write(data)

    def _last_lines(self) -> str:
        self._copy_output()
        lines = self._recent_output.decode(errors="replace").splitlines()
        # A stack begins with its innermost frame, so a deep one must not lose its first lines.
        headings = [number for number, line in enumerate(lines) if _STACK_HEADING in line]
        start = min([max(len(lines) - _OUTPUT_LINES_KEPT, 0), *headings[-1:]])
        return "\n".join(lines[start:][:_MOST_OUTPUT_LINES])


class SpawnedWorker(WorkerProcess):
    """A new process of the engine's interpreter. It owns the scratch folder."""

    def __init__(self, python: str, log: Path, tiny_model: bool) -> None:
        super().__init__(log)
        self.scratch = tempfile.TemporaryDirectory(prefix="mtpcheck-", ignore_cleanup_errors=True)
        self._manages_forks = threading.RLock()
        env = {**os.environ, "DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        env |= {"TMPDIR": self.scratch.name, "PYTHONUNBUFFERED": "1", "HF_HUB_OFFLINE": "1"}
        # An engine may call programs of its own environment, such as ninja, by their bare names.
        env["PATH"] = _path_with_folder_of(python)
        if tiny_model:
            env.setdefault("OMP_NUM_THREADS", "1")  # More threads only slow a tiny model down.
        env = _KEEP_FREED_MEMORY | env | parser_environment()
        log.parent.mkdir(parents=True, exist_ok=True)
        log.touch()
        with CONSOLE.descriptors() as for_debugger:
            descriptors = [self._worker_channel.fileno(), *for_debugger]
            self._child = subprocess.Popen(
                [python, _WORKER_SCRIPT, *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                stdout=self._worker_output,
                stderr=self._worker_output,
                cwd=self.scratch.name,
                env=env,
                pass_fds=descriptors,
                start_new_session=True,
            )
        self._close_worker_ends()
        self.pid = self._child.pid
        self._watchdog = watchdog(self.pid, self.scratch.name)

    def exit_status(self) -> int | None:
        return self._child.poll()

    def manage_fork(self, request: Message, descriptors: Sequence[int] = ()) -> Any:
        """Ask this process to fork, or about one of its forks. Any thread may call this."""
        with self._manages_forks:
            if self.killed:
                raise RefusedError("the process that forks the workers has ended")
            try:
                self.send(request, descriptors)
                reply = self.receive(_FORK_SECONDS)
            except WorkerLostError as error:
                raise RefusedError(f"while workers were forked, {error}") from error
        if "refused" in reply:
            raise RefusedError(reply["refused"])
        return reply["value"]

    def end(self) -> None:
        with self._manages_forks:
            super().end()
        self.scratch.cleanup()

    def _reap(self) -> None:
        self._child.wait()


class ForkedWorker(WorkerProcess):
    """A copy of a spawned worker that has imported the engine."""

    def __init__(self, parent: SpawnedWorker, log: Path) -> None:
        super().__init__(log)
        self.parent = parent
        try:
            descriptors = [self._worker_channel.fileno(), self._worker_output]
            self.pid = parent.manage_fork({"command": "fork"}, descriptors)
        except BaseException:
            self._close_own_ends()
            raise
        finally:
            self._close_worker_ends()
        # Until the watchdog runs, the fork only waits for a request, and ends when its socket does.
        self._watchdog = watchdog(self.pid)

    def exit_status(self) -> int | None:
        status: int | None = self.parent.manage_fork({"command": "poll", "pid": self.pid})
        return status

    def _reap(self) -> None:
        with suppress(RefusedError):  # Without its parent, the system reaps it.
            self.parent.manage_fork({"command": "reap", "pid": self.pid})
