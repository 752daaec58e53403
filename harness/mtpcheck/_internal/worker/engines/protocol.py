"""The protocol between laws and engines. A driver does what it is told, and judges nothing."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from mtpcheck._internal.scenarios.batch import Op
from mtpcheck._internal.scenarios.metadata import MetadataScenario
from mtpcheck._internal.worker.engines.generation import DecodingDriver, SamplingDriver

Array = NDArray[Any]


class UnsupportedError(Exception):
    """The adapter cannot do this with this engine. The law is then not run; nothing is found."""


class OperatorError(TypeError):
    """A stand-in refuses a call as the compiled operator would. It is the caller's crash."""


@dataclass(frozen=True)
class Options:
    """What the user chose, and a folder that lasts as long as the worker."""

    scratch: Path
    model: str | None = None
    device: str | None = None
    engine_args: dict[str, Any] = field(default_factory=dict)
    #: The user's model, or else a tiny GLM-4.5 with weights. None for an engine with its own.
    checkpoint: str | None = None
    url: str | None = None  # of a server


@dataclass(frozen=True)
class Recovered:
    """One output after recovery: its name in the engine, and which of the law's arrays it was."""

    name: str
    source: str
    value: Any


class BatchDriver(ABC):
    """An engine's persistent batch."""

    #: Fields that may stay behind when rows move, each with the reason. A name may have a `*`.
    scratch: Mapping[str, str] = {}
    #: Whether condensing is made of swaps, so that a fault in both is one fault.
    condenses_by_swapping = False
    #: The field that says which request is in which row.
    books = "slots"
    #: Kinds of model whose batch has further fields, and the one that the next reset makes.
    variants: Sequence[str] = ()
    variant = ""
    #: Whether the variants are as usual as the first, so that drawn scenarios are shared among all.
    variants_are_peers = False
    #: What other releases call this one's usual batch, as a replay file may.
    usual_variant = ""
    #: Whether a request keeps its row, and each step has a map from its requests to their rows.
    rows_stay = False
    #: The function that puts outputs back in the scheduler's order, if the engine has one.
    recovery: Callable[..., Any] | None = None

    @abstractmethod
    def reset(self, reorder: bool, capacity: int) -> None:
        """Start again with an empty batch of `capacity` rows."""

    @abstractmethod
    def holders(self) -> Mapping[str, object]:
        """The objects with per-request rows, by the prefix that their fields get in a finding."""

    @abstractmethod
    def slots(self) -> Mapping[str, int]:
        """The row of each live request, by the engine's own books."""

    @abstractmethod
    def rows(self) -> int:
        """How many rows the next step would run."""

    @abstractmethod
    def enter(self, op: Op, number: int) -> None:
        """Admit a request through the engine's own code, with values made from `number`."""

    @abstractmethod
    def advance(self, request: str) -> None:
        """End a request's prefill."""

    @abstractmethod
    def leave(self, op: Op) -> None:
        """Finish, abort or preempt a request."""

    @abstractmethod
    def condense(self) -> None: ...

    @abstractmethod
    def reorder(self) -> None: ...

    @abstractmethod
    def swap(self, first: int, second: int) -> None: ...

    def settle(self) -> None:  # noqa: B027
        """Do what the engine does between moving rows and reading them."""

    def effects(self) -> Mapping[str, Mapping[str, Array]]:
        """Where rows stay: for each request in the step's order, the inputs that the next step
        makes for it, and what it samples from logits that depend on its tokens alone."""
        raise UnsupportedError("the engine's rows move")

    def positions(self) -> Mapping[str, int]:
        """The row in which the scheduler expects each live request's output."""
        raise UnsupportedError("the engine has no recovery")

    def recover(self, outputs: Mapping[str, Array]) -> Sequence[Recovered]:
        """Run recovery on `tokens`, `counts`, `offsets` and, if they are there, the
        ragged `logprob_ids`, `logprobs` and `ranks`, which have unused entries at their end."""
        raise UnsupportedError("the engine has no recovery")

    def step_past(self, error: Exception) -> str | None:
        """Arrange for `recover` to get past this crash and say how, if there is a way."""
        return None


@dataclass(frozen=True)
class Built:
    """The attention metadata of one step."""

    groups: Sequence[object]
    drafter: object


@dataclass(frozen=True)
class MetadataStep:
    """A step whose inputs are ready. `run` is the engine's code that calls each `build`."""

    builders: Sequence[Any]
    run: Callable[[], Built]


class MetadataDriver(ABC):
    """An engine's attention layers and their metadata builders."""

    #: The kinds of attention that a group can have, plainest first.
    kinds: Sequence[str] = ()
    #: Further ways in which the engine can run a step.
    variants: Sequence[str] = ()
    #: Kinds that cannot be built here, each with the reason.
    out_of_reach: Mapping[str, str] = {}
    #: How many groups a step can have.
    most_groups = 3

    @abstractmethod
    def construct(self, kind: str) -> object:
        """Make a new attention layer with the engine's own constructor."""

    @abstractmethod
    def prepare(self, scenario: MetadataScenario) -> MetadataStep:
        """Write the step's inputs afresh. The same scenario gives the same builders."""


class Backend(ABC):
    """One engine in one configuration. Constructing it imports the engine."""

    version: str | None = None
    device = "cpu"
    runner: str | None = None
    stand_ins: Sequence[str] = ()
    #: Patterns, within the package, for the files whose lines a run accounts for.
    speculative_code: Sequence[str] = ()
    #: Whether it only takes whole requests, and cannot be driven step by step.
    whole_requests = False
    #: Whether the source of its compiled operators is at hand, so that a doubt means a change.
    has_kernel_source = False

    @abstractmethod
    def __init__(self, options: Options) -> None: ...

    def take_doubts(self) -> list[str]:
        """Why stand-ins that ran since the last call may not do what the engine's code does."""
        return []

    def batch(self) -> BatchDriver:
        raise UnsupportedError("this engine's adapter does not drive its batch")

    def metadata(self) -> MetadataDriver:
        raise UnsupportedError("this engine's adapter does not drive its attention metadata")

    def decoding(self) -> DecodingDriver:
        raise UnsupportedError("this engine's adapter does not generate tokens")

    def sampling(self) -> SamplingDriver:
        raise UnsupportedError("this engine's adapter does not drive its sampler")
