"""What the main process and its workers tell each other while a person debugs an engine."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum

if os.name == "posix":
    import fcntl


@dataclass(frozen=True)
class Stops:
    """Where the debugger stops while one scenario plays, besides at each `breakpoint()`."""

    #: After the engine has raised an exception, in the frame that raised it.
    at_crash: bool = False
    #: At the first fault of a kernel that has this rule and is in this file.
    at_kernel_fault: tuple[str, str] | None = None
    #: Wherever the engine is when the time limit has passed.
    at_hang: bool = False
    #: At the first line of the engine that this step runs, or at `line` if that is set too.
    step: int | None = None
    #: A line of the engine. Without `step`, the debugger stops there every time.
    path: str | None = None
    line: int | None = None
    #: What to tell the user at `step` or `line`.
    explanation: str = ""


@dataclass(frozen=True)
class JournalStep:
    """One step of `batch`, `metadata` or `sampling`, as `replay --trace` prints it."""

    number: int
    title: str
    lines: tuple[str, ...] = ()
    #: The rule and the subject of each finding that first shows in this step.
    findings: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Recording:
    """What a worker has noted of the last scenario that it replayed."""

    steps: tuple[JournalStep, ...] = ()
    #: For each "path:line" at which the engine crashed or a kernel had a fault, the first step.
    faults: dict[str, int] = field(default_factory=dict)


class Flag(IntEnum):
    """One fact about the debugger. The value is its offset in the shared file."""

    STOPPED = 0
    #: The user has quit the debugger, or the commands that were piped to it have ended.
    QUIT = 1
    #: The worker will stop in the debugger when it gets SIGUSR2.
    AWAITS_HANG = 2
    #: The main process wants no stops for now.
    MUTED = 3


_SKIPPED_OFFSET, _SKIPPED_BYTES = 8, 1024
_PROMPT_LOCK, _ATTACHED_LOCK = 0, 1


class DebuggerState:
    """A small file that the main process, all workers and all their ranks have open.

    It uses POSIX locks, because the system releases those of a process that is killed.
    """

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    def set(self, flag: Flag, value: bool = True) -> None:
        os.pwrite(self.descriptor, bytes([value]), flag)

    def has(self, flag: Flag) -> bool:
        return os.pread(self.descriptor, 1, flag) == b"\1"

    def clear(self) -> None:
        os.ftruncate(self.descriptor, 0)

    @property
    def skipped_breakpoint(self) -> str:
        """The place of the last `breakpoint()` at which a worker could not stop."""
        stored = os.pread(self.descriptor, _SKIPPED_BYTES, _SKIPPED_OFFSET)
        return os.fsdecode(stored.rstrip(b"\0"))

    @skipped_breakpoint.setter
    def skipped_breakpoint(self, place: str) -> None:
        stored = os.fsencode(place)[-_SKIPPED_BYTES:].ljust(_SKIPPED_BYTES, b"\0")
        os.pwrite(self.descriptor, stored, _SKIPPED_OFFSET)

    def take_prompt(self) -> None:
        """Wait until no other process shows a prompt. This process is then attached, too."""
        fcntl.lockf(self.descriptor, fcntl.LOCK_SH, 1, _ATTACHED_LOCK)
        fcntl.lockf(self.descriptor, fcntl.LOCK_EX, 1, _PROMPT_LOCK)

    def leave_prompt(self) -> None:
        fcntl.lockf(self.descriptor, fcntl.LOCK_UN, 1, _PROMPT_LOCK)

    def detach(self) -> None:
        fcntl.lockf(self.descriptor, fcntl.LOCK_UN, 1, _ATTACHED_LOCK)

    def is_in_use(self) -> bool:
        """Say whether another process is at the prompt, or runs under the debugger's control."""
        if not self.has(Flag.STOPPED):
            return False
        with suppress(BlockingIOError, PermissionError):
            fcntl.lockf(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _ATTACHED_LOCK)
            self.detach()
            return False
        return True
