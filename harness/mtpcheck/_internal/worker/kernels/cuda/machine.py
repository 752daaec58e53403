"""The state of interpreted code: its memory, its static variables, and its faults."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NoReturn, Protocol

from mtpcheck._internal.worker.fault_record import Fault, Site
from mtpcheck._internal.worker.kernels.cuda.faults import FatalFaultError, NotInterpretedError
from mtpcheck._internal.worker.kernels.cuda.memory import Memory
from mtpcheck._internal.worker.kernels.cuda.numbers import Value
from mtpcheck._internal.worker.kernels.cuda.threads import Grid, Threads, grid_of

# CUDA's limits for a launch.
_MOST_THREADS = 1024
_LARGEST_BLOCK = (1024, 1024, 64)
_LARGEST_GRID = (2**31 - 1, 65535, 65535)
_SHARED_BYTES = 48 * 1024
#: The largest launch that the interpreter takes.
_MOST_THREADS_IN_LOCKSTEP = 2**24
#: A loop may always run this often. With large tensors it may run more often.
LEAST_ITERATION_LIMIT = 20_000


class Callee(Protocol):
    @property
    def parameter_types(self) -> list[str]: ...

    def run(self, grid: Grid, threads: Threads, arguments: Sequence[Value]) -> Value: ...


class Machine:
    def __init__(self, source_line: Callable[[Site], str]) -> None:
        self.memory = Memory(self)
        self._source_line = source_line
        #: The statement that is running. Within one of our headers, that which called it.
        self.site = Site("", 0, "")
        #: The statements that have called the running function, the outermost first.
        self.callers: list[Site] = []
        self._depth_of_kernel = 0
        #: The first fault of each kind at each statement, in this call.
        self.faults: dict[tuple[str, Site], Fault] = {}
        #: Each statement of this call that may have read an uninitialised value, and its name.
        self.suspects: dict[Site, str] = {}
        #: The address or the object of each static variable that has been initialised.
        self.statics: dict[object, Any] = {}
        #: For the running launch, the address of each shared variable in each block.
        self.shared: dict[str | None, Value] = {}
        self.dynamic_shared_bytes, self.is_in_kernel = 0, False
        #: The environment variables that this call has asked for, with their values.
        self.environment_read: dict[bytes, bytes | None] = {}
        #: What `msgsnd` has sent, and `msgrcv` has not yet received.
        self.messages: list[bytes] = []
        self.iteration_limit = LEAST_ITERATION_LIMIT
        #: If set, the reason why this call may move 16-bit floats, but not compute with them.
        self.halves_are_opaque: str | None = None

    def fault(self, rule: str, problem: str) -> Fault:
        site = self._site_to_blame()
        if site != self.site:
            problem += f", through {self.site.function}() at {self.site}"
        return Fault(rule, problem, site, self._source_line(site))

    def _site_to_blame(self) -> Site:
        """Return the innermost statement in the running kernel's own file.

        Many kernels share a helper such as `Load`, and their faults must be told apart.
        """
        if not self.is_in_kernel:
            return self.site
        sites = [*self.callers[self._depth_of_kernel :], self.site]
        return next(site for site in reversed(sites) if site.path == sites[0].path)

    def report(self, rule: str, problem: str) -> None:
        if (key := (rule, self._site_to_blame())) not in self.faults:
            self.faults[key] = self.fault(rule, problem)

    def stop(self, rule: str, problem: str) -> NoReturn:
        raise FatalFaultError(self.fault(rule, problem))

    def suspect(self, name: str) -> None:
        self.suspects.setdefault(self._site_to_blame(), name)

    def refuse(self, construct: str) -> NoReturn:
        raise NotInterpretedError(f"the CUDA interpreter does not know {construct} ({self.site})")

    def change_container(self) -> None:
        """A container is one Python object, so threads cannot have their own versions of it."""
        if self.is_in_kernel:
            self.refuse("a change to a container in a kernel")

    def launch(
        self, kernel: Callee, blocks: Any, block: Any, shared_bytes: int, arguments: Sequence[Value]
    ) -> None:
        """Run a kernel. Like CUDA, skip it without an exception if its configuration is invalid."""
        if self.is_in_kernel:
            self.refuse("a launch from a kernel")
        shared_limit = self.statics.get((kernel, "shared bytes"), _SHARED_BYTES)
        if problem := _why_refused(blocks, block, shared_bytes, shared_limit):
            self.report("invalid-launch", f"launches {problem}, which CUDA refuses")
            return
        if prod(blocks) * prod(block) > _MOST_THREADS_IN_LOCKSTEP:
            self.refuse(f"how to run more than {_MOST_THREADS_IN_LOCKSTEP:,} threads")
        self.shared, self.dynamic_shared_bytes = {}, shared_bytes
        grid = grid_of(tuple(blocks), tuple(block))
        self.is_in_kernel, self._depth_of_kernel = True, len(self.callers) + 1
        kernel.run(grid, grid.threads, arguments)
        self.is_in_kernel = False


def _why_refused(blocks: Any, block: Any, shared_bytes: int, shared_limit: int) -> str | None:
    if not 0 < prod(block) <= _MOST_THREADS:
        return f"a block of {prod(block)} threads"
    if any(size > most for size, most in zip(block, _LARGEST_BLOCK, strict=True)):
        return f"a block of {tuple(block)} threads"
    if any(not 0 < size <= most for size, most in zip(blocks, _LARGEST_GRID, strict=True)):
        return f"a grid of {tuple(blocks)} blocks"
    if shared_bytes > shared_limit:
        return f"a kernel with {shared_bytes} bytes of shared memory"
    return None
