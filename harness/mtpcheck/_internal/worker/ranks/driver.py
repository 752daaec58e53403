"""A decoding driver that forwards each call to all ranks, and returns the answer they agree on."""

import inspect
import math
import random
import sys
import tempfile
from abc import update_abstractmethods
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from mtpcheck._internal.scenarios.decoding import Settings
from mtpcheck._internal.worker.engines.generation import DecodingDriver, EngineSession
from mtpcheck._internal.worker.engines.protocol import Place, Ranks
from mtpcheck._internal.worker.laws.engine_package import EnginePackage, FindingError
from mtpcheck._internal.worker.ranks.agreement import disagreement
from mtpcheck._internal.worker.ranks.failures import Failures
from mtpcheck._internal.worker.ranks.processes import RankProcesses, Replies
from mtpcheck._internal.worker.ranks.rank import Answer, Call, Rank
from mtpcheck._internal.worker.trace import TRACE

T = TypeVar("T", bound=type)

#: Ranks that have all slept for this long are taken to hang.
HANG_SECONDS = 3.0
#: A start may wait for a disk or for another program.
_HANG_SECONDS_IN_A_START = 20.0


class _Group:
    """The processes of one engine. They are forked for the first call, and again after a loss."""

    def __init__(
        self,
        ranks: Ranks,
        size: int,
        make_driver: Callable[[], DecodingDriver],
        package: EnginePackage,
    ) -> None:
        self._ranks, self._size, self._make_driver = ranks, size, make_driver
        self._package = package
        self._failures = Failures(package, size, ranks.collectives)
        self._processes: RankProcesses | None = None
        #: The real numbers in the ranks' answers may differ by less than this.
        self.tolerance = 0.0
        #: The failure that has left the current session without ranks that could answer for it.
        self._fatal: Exception | None = None

    def call(self, call: Call) -> Any:
        if call.owner == "driver":
            self._fatal = None
            if not (self._processes and self._processes.all_alive):
                self._fork()
        if self._fatal:
            raise self._fatal
        assert self._processes is not None
        hang_seconds = _HANG_SECONDS_IN_A_START if call.owner == "driver" else HANG_SECONDS
        if self._size == 1:  # It has no other rank to wait for, so the usual time limit applies.
            hang_seconds = math.inf
        replies = self._processes.ask(call, Answer.has_failed, hang_seconds, self._print_stack)
        for answer in replies.answers.values():
            TRACE.add(answer.trace)
        self._raise_failure(replies)
        values = [replies.answers[rank].value for rank in range(self._size)]
        if finding := disagreement(values, call.name, self.tolerance):
            self._fatal = FindingError(finding)
            raise self._fatal
        return values[0]

    def close(self) -> None:
        if self._processes:
            self._processes.end()

    def _fork(self) -> None:
        self.close()
        folder = Path(tempfile.mkdtemp(dir=self._ranks.folder))
        places = [Place(rank, self._size, folder) for rank in range(self._size)]
        self._processes = RankProcesses(
            [Rank(self._ranks, place, self._make_driver, self._package).answer for place in places]
        )

    def _raise_failure(self, replies: Replies) -> None:
        answers: list[Answer] = list(replies.answers.values())
        if not (error := self._failures.error(replies)):
            return
        # Ranks that failed in the same way have made the same collectives, and so can go on.
        endings = {(answer.crash and answer.crash.subject, answer.refusal) for answer in answers}
        if replies.stacks or len(endings) > 1:
            self.close()
            self._fatal = error
        raise error

    def _print_stack(self, stacks: dict[int, str]) -> None:
        """Write the stack that the main process will take for this worker's."""
        print(stacks[self._failures.likeliest_cause(stacks)], file=sys.stderr, flush=True)


def _forwarding(interface: type) -> Callable[[T], T]:
    """Give a class each public method of `interface` that it lacks, as a call of its `_forward`."""

    def forwarder(name: str) -> Callable[..., Any]:
        return lambda self, *args, **kwargs: self._forward(name, args, kwargs)

    def add_methods(cls: T) -> T:
        for name, _ in inspect.getmembers(interface, inspect.isfunction):
            if not name.startswith("_") and name not in vars(cls):
                setattr(cls, name, forwarder(name))
        update_abstractmethods(cls)
        return cls

    return add_methods


@_forwarding(EngineSession)
class _Session(EngineSession):
    def __init__(self, group: _Group) -> None:
        random.random()  # Now a seed changes the state, even if it is the same as the last one.
        self._group, self._random_state = group, random.getstate()

    def _forward(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # If the law has seeded this process's generators, it meant the engine's.
        state, seed = random.getstate(), None
        if state != self._random_state:
            self._random_state, seed = state, hash(state[1])
        return self._group.call(Call("session", name, args, kwargs, seed))


@_forwarding(DecodingDriver)
class _GroupDriver(DecodingDriver):
    def __init__(self, group: _Group) -> None:
        self._group = group

    def start(self, settings: Settings, longest: int) -> EngineSession:
        self._forward("start", (settings, longest), {})
        return _Session(self._group)  # type: ignore[abstract]

    def close(self) -> None:
        """End the processes. In a worker they end with it."""
        self._group.close()

    def _forward(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._group.call(Call("driver", name, args, kwargs))


class RanksDriver(_GroupDriver):
    """`make_driver` makes the adapter's own driver. It is called in each rank's process."""

    def __init__(
        self, ranks: Ranks, make_driver: Callable[[], DecodingDriver], package: EnginePackage
    ) -> None:
        super().__init__(_Group(ranks, ranks.size, make_driver, package))
        self.size, alone = ranks.size, _Group(ranks, 1, make_driver, package)
        self._one_rank = _GroupDriver(alone)
        capabilities = alone.call(Call("driver", "capabilities"))
        unsupported = dict(capabilities.unsupported)
        unsupported.pop("tensor parallelism", None)
        self._one_rank.capabilities = capabilities
        self.capabilities = replace(capabilities, unsupported=unsupported, ranks=ranks.size)
        self._group.tolerance = capabilities.tolerance
        self._models_started: set[tuple[int, int]] = set()

    @property
    def oracle(self) -> DecodingDriver:
        return self._one_rank

    def start(self, settings: Settings, longest: int) -> EngineSession:
        # Each model starts on one rank first, which may leave weights for the ranks to shard.
        if (model := (settings.drafts, settings.mtp_layers)) not in self._models_started:
            self._one_rank.start(settings, longest)
            self._models_started.add(model)
        try:
            return super().start(settings, longest)
        except FindingError:
            self._one_rank.start(settings, longest)  # If this fails too, its failure comes first.
            raise

    def close(self) -> None:
        super().close()
        self._one_rank.close()
