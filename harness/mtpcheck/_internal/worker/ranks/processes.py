"""Forks a process for each rank, sends all of them the same request, and notices a lost one.

The ranks stay in the worker's process group, so they end with the worker.
"""

import faulthandler
import os
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from mtpcheck._internal.worker.debugger.stops import DEBUGGER

_POLL_SECONDS = 0.1
#: A sleeping rank uses less than this share of a core, although its transport's threads poll.
_ASLEEP_SHARE = 0.2
#: After one rank has failed, the others get this long asleep to show whether they failed too.
_SECONDS_AFTER_A_FAILURE = 0.3
_SECONDS_FOR_A_STACK = 0.3


@dataclass
class Replies:
    """What became of one request, by rank."""

    answers: dict[int, Any] = field(default_factory=dict)
    #: How each rank that died has ended, such as "exited with status 3".
    deaths: dict[int, str] = field(default_factory=dict)
    #: For each rank without an answer, its stack as `faulthandler` writes it, or else "".
    stacks: dict[int, str] = field(default_factory=dict)


class _Activity(NamedTuple):
    #: Whether the main thread sleeps.
    sleeps: bool
    #: What all threads have used so far.
    cpu_seconds: float


class _Process:
    def __init__(self, rank: int, answer: Callable[[Any], Any]) -> None:
        self.rank = rank
        self.connection, own_end = Pipe()
        self._stack_file = tempfile.TemporaryFile()  # noqa: SIM115
        self._status: int | None = None
        sys.stdout.flush()
        sys.stderr.flush()
        self._pid = os.fork()
        if self._pid == 0:
            self._serve(own_end, answer)
        own_end.close()

    def _serve(self, connection: Connection, answer: Callable[[Any], Any]) -> NoReturn:
        """A fork must never return into its parent's code, or run its parent's exit handlers."""
        try:
            self.connection.close()
            faulthandler.enable(self._stack_file)
            faulthandler.register(signal.SIGUSR1, self._stack_file, all_threads=False)
            while True:
                connection.send(answer(connection.recv()))
        except EOFError:
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def has_ended(self) -> bool:
        if self._status is None:
            pid, status = os.waitpid(self._pid, os.WNOHANG)
            self._status = os.waitstatus_to_exitcode(status) if pid else None
        return self._status is not None

    def cause_of_death(self) -> str:
        deadline = time.monotonic() + 5
        while not self.has_ended() and time.monotonic() < deadline:
            time.sleep(0.01)
        if self._status is None:
            return "closed its pipe"
        if self._status < 0:
            return f"was killed by signal {-self._status} ({signal.strsignal(-self._status)})"
        return f"exited with status {self._status}"

    def activity(self) -> _Activity:
        fields = Path(f"/proc/{self._pid}/stat").read_text().rpartition(")")[2].split()
        state, user_ticks, system_ticks = fields[0], int(fields[11]), int(fields[12])
        return _Activity(state == "S", (user_ticks + system_ticks) / os.sysconf("SC_CLK_TCK"))

    def ask_for_stack(self) -> None:
        if not self.has_ended():
            os.kill(self._pid, signal.SIGUSR1)

    def stack(self) -> str:
        return os.pread(self._stack_file.fileno(), 1 << 20, 0).decode(errors="replace")

    def end(self) -> None:
        if not self.has_ended():
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
            self._status = -signal.SIGKILL
        self.connection.close()
        self._stack_file.close()


class _SleepTimer:
    """Measures for how long some processes have all been asleep.

    A process that only waits for a core is not asleep, so a busy machine causes no false hang.
    """

    def __init__(self) -> None:
        self._polls, self._cpu_seconds_at_start = 0, 0.0

    def poll(self, processes: Sequence[_Process]) -> float:
        """Call this every `_POLL_SECONDS`. Polls are counted, as the machine may be suspended."""
        activities = [process.activity() for process in processes]
        cpu_seconds = sum(activity.cpu_seconds for activity in activities)
        self._polls += 1
        allowed = _ASLEEP_SHARE * self._polls * _POLL_SECONDS * len(processes)
        worked = not 0 <= cpu_seconds - self._cpu_seconds_at_start <= allowed
        if worked or not all(activity.sleeps for activity in activities):
            self._polls, self._cpu_seconds_at_start = 0, cpu_seconds
        return self._polls * _POLL_SECONDS


class RankProcesses:
    """`answerers[i]` runs in the process of rank i, and turns each request into its answer."""

    def __init__(self, answerers: Sequence[Callable[[Any], Any]]) -> None:
        self._processes = [_Process(rank, answer) for rank, answer in enumerate(answerers)]

    @property
    def all_alive(self) -> bool:
        return not any(process.has_ended() for process in self._processes)

    def ask(
        self,
        request: Any,
        is_failure: Callable[[Any], bool],
        hang_seconds: float,
        on_time_out: Callable[[dict[int, str]], None],
    ) -> Replies:
        """Wait for every rank's answer, or until all the others have slept for `hang_seconds`.

        If a rank gives no answer, all are ended. A rank that spins is left to the main process's
        time limit, at which `on_time_out` gets the stacks of those that are awake.
        """
        replies, waiting, timer = Replies(), list(self._processes), _SleepTimer()
        for process in waiting:
            with suppress(ConnectionError):  # Its death is noticed below.
                process.connection.send(request)
        with _holding_back_request_for_stack():
            while waiting:
                ready = wait([process.connection for process in waiting], _POLL_SECONDS)
                for process in [p for p in waiting if p.connection in ready]:
                    waiting.remove(process)
                    try:
                        replies.answers[process.rank] = process.connection.recv()
                    except (EOFError, OSError):
                        replies.deaths[process.rank] = process.cause_of_death()
                        replies.stacks[process.rank] = process.stack()
                if ready:
                    continue
                if DEBUGGER.is_in_use_elsewhere():  # The others may wait for a rank at the prompt.
                    timer = _SleepTimer()
                    continue
                if signal.sigtimedwait([signal.SIGUSR1], 0):
                    awake = [process for process in waiting if not process.activity().sleeps]
                    on_time_out(_stacks_of(awake or waiting))
                has_failed = replies.deaths or any(map(is_failure, replies.answers.values()))
                limit = _SECONDS_AFTER_A_FAILURE if has_failed else hang_seconds
                if timer.poll(waiting) >= limit:
                    replies.stacks |= _stacks_of(waiting)
                    break
        if replies.stacks:
            self.end()
        return replies

    def end(self) -> None:
        for process in self._processes:
            process.end()


def _stacks_of(processes: Sequence[_Process]) -> dict[int, str]:
    for process in processes:
        process.ask_for_stack()
    deadline = time.monotonic() + _SECONDS_FOR_A_STACK
    while time.monotonic() < deadline and not all(process.stack() for process in processes):
        time.sleep(0.01)
    time.sleep(0.05)  # A stack is written in many pieces.
    return {process.rank: process.stack() for process in processes}


@contextmanager
def _holding_back_request_for_stack() -> Iterator[None]:
    """The main process asks a hung worker for its stack, but this one only waits for its ranks."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
