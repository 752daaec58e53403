"""What runs in a rank's own process: the adapter's driver, and the session that it has started."""

import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from mtpcheck._internal.results.model import Finding
from mtpcheck._internal.worker.debugger.stops import DEBUGGER, Handover
from mtpcheck._internal.worker.engines.generation import DecodingDriver
from mtpcheck._internal.worker.engines.protocol import Place, Ranks
from mtpcheck._internal.worker.laws.engine_package import EnginePackage
from mtpcheck._internal.worker.laws.global_seeds import seed_global_generators
from mtpcheck._internal.worker.refusals import cause_of_refusal
from mtpcheck._internal.worker.trace import TRACE, Trace


@dataclass(frozen=True)
class Call:
    """A call of a method, or the reading of an attribute."""

    owner: Literal["driver", "session"]
    name: str
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    #: If it is set, the global random generators are seeded with it before the call.
    seed: int | None = None
    debugger: Handover = field(default_factory=DEBUGGER.handover)

    @property
    def starts_engine(self) -> bool:
        return (self.owner, self.name) == ("driver", "start")


@dataclass
class Answer:
    value: Any = None
    crash: Finding | None = None
    #: Why the call could not be made, if that was no fault of the engine's.
    refusal: str | None = None
    trace: Trace = field(default_factory=Trace)

    def has_failed(self) -> bool:
        return self.crash is not None or self.refusal is not None


class Rank:
    """The constructor runs before the fork, and `answer` after it."""

    def __init__(
        self,
        ranks: Ranks,
        place: Place,
        make_driver: Callable[[], DecodingDriver],
        package: EnginePackage,
    ) -> None:
        self._ranks, self._place, self._make_driver = ranks, place, make_driver
        self._package = package
        self._owners: dict[str, Any] = {}

    def answer(self, call: Call) -> Answer:
        TRACE.take()
        DEBUGGER.take_over(call.debugger, self._place.rank, self._place.size)
        try:
            answer = Answer(self._make(call))
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            answer = self._failure(error, call)
        answer.trace = TRACE.take()
        return answer

    def _make(self, call: Call) -> Any:
        if not self._owners:
            self._ranks.join(self._place)
            self._owners["driver"] = self._make_driver()
        if call.seed is not None:
            seed_global_generators(call.seed)
        if call.starts_engine:
            self._owners.pop("session", None)  # The old engine's memory is freed first.
        member = getattr(self._owners[call.owner], call.name)
        value = member(*call.args, **call.kwargs) if callable(member) else member
        if call.starts_engine:
            self._owners["session"], value = value, None
        return value

    def _failure(self, error: Any, call: Call) -> Answer:
        blamed = error
        if call.starts_engine and self._place.size > 1:
            # An adapter excuses most errors of a start, but this engine has started on one rank.
            blamed = self._ranks.fault_behind(error)
        if blamed is not None:
            with suppress(Exception, SystemExit):  # It is raised again unless it is the engine's.
                return Answer(crash=self._package.crash_finding("", blamed))
        where = f"on {self._place.size} ranks, " if self._place.size > 1 else ""
        return Answer(refusal=where + cause_of_refusal(error))
