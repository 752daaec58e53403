"""The protocol between laws and engines.

A `Backend` imports an engine and has a driver for each law. A driver does what the law tells it,
with the engine's own code, and judges nothing. The drivers that generate tokens are in
`generation`.
"""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from mtpcheck._internal.scenarios.batch import Op
from mtpcheck._internal.scenarios.capabilities import BatchCapabilities, MetadataCapabilities
from mtpcheck._internal.scenarios.metadata import MetadataScenario
from mtpcheck._internal.worker.engines.generation import DecodingDriver
from mtpcheck._internal.worker.engines.toy_sampling import SamplingDriver

Array = NDArray[Any]


class UnsupportedError(Exception):
    """The adapter cannot do this with this engine. The check is then `not-run`, with no finding."""


class MissingError(UnsupportedError):
    """Something that the adapter asks for by name seems to have been renamed, or is ambiguous."""


class OperatorError(TypeError):
    """A stand-in refuses a call that the compiled operator would refuse. The caller is at fault."""


@dataclass(frozen=True)
class Options:
    """What the user chose for the engine."""

    #: A folder that all workers of this engine share. It is deleted when they end.
    shared_folder: Path
    model: str | None = None
    device: str | None = None
    engine_args: dict[str, Any] = field(default_factory=dict)
    #: The user's model, or else a tiny one with weights. None if the engine has its own, or if the
    #: adapter must make the one that `tiny` names.
    checkpoint: str | None = None
    #: The address of a server.
    url: str | None = None
    #: The architecture, or the path of the config, of which the user wants a tiny model.
    tiny: str | None = None

    @property
    def scratch(self) -> Path:
        """A folder for the calling process alone. A forked worker gets another than its parent."""
        folder = self.shared_folder / str(os.getpid())
        folder.mkdir(exist_ok=True)
        return folder


@dataclass(frozen=True)
class Recovered:
    """One output of the sampler after recovery."""

    #: The engine's name for the output.
    name: str
    #: Which of the law's arrays went in as this output.
    source: str
    value: Any


@dataclass(frozen=True, kw_only=True)
class BatchLayout:
    """How one variant of a persistent batch keeps its rows."""

    #: The field that says which request is in which row.
    slot_map_field: str
    #: Fields that need not move with their rows, each with the reason. A name may have a `*`.
    scratch_fields: Mapping[str, str] = field(default_factory=dict)
    #: Whether condensing is made of swaps, so that a fault that shows in both is one fault.
    condenses_by_swapping: bool = False
    #: Whether a request keeps its row, and each step maps its requests to their rows.
    rows_stay: bool = False


class BatchDriver(ABC):
    """Drives an engine's persistent batch, for the `batch` law."""

    capabilities = BatchCapabilities()
    #: The one of `capabilities.variants` that the next `reset` makes. "" is the usual batch.
    variant = ""
    #: The layout of that variant.
    layout: BatchLayout
    #: The engine's function that puts outputs back in the scheduler's order. Findings point to it.
    recovery: Callable[..., Any] | None = None
    #: The sampler's outputs that `recover` leaves out, each with the reason.
    outputs_not_judged: Mapping[str, str] = {}

    @abstractmethod
    def reset(self, reorder: bool, capacity: int) -> None:
        """Start again with an empty batch of `capacity` rows."""

    @abstractmethod
    def holders(self) -> Mapping[str, object]:
        """Return the objects with per-request rows, by the prefix of their fields in a finding."""

    @abstractmethod
    def slots(self) -> Mapping[str, int]:
        """Return the row of each live request, according to the engine's own slot map."""

    @abstractmethod
    def rows(self) -> int:
        """Count the rows that the next step would run."""

    @abstractmethod
    def enter(self, op: Op, number: int) -> None:
        """Admit a request through the engine's own code, with values that `number` determines."""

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
        """Do what the engine does after it has moved rows, and before it reads them."""

    def effects(self) -> Mapping[str, Mapping[str, Array]]:
        """Run the next step of a batch whose rows stay, and return what it does to each request.

        Requests come in the step's order. Each has the inputs that the step makes for it, and what
        it samples from logits that depend on its own tokens alone.
        """
        raise UnsupportedError("the engine's rows move")

    def positions(self) -> Mapping[str, int]:
        """Return the row in which the scheduler expects each live request's output."""
        raise UnsupportedError("the engine has no recovery")

    def recover(self, outputs: Mapping[str, Array]) -> Sequence[Recovered]:
        """Run the engine's recovery on a sampler's outputs.

        They are `tokens`, `counts` and `offsets`, and may include the ragged `logprob_ids`,
        `logprobs` and `ranks`, which have unused entries at their end.
        """
        raise UnsupportedError("the engine has no recovery")

    def step_past(self, error: Exception) -> str | None:
        """Let the next `recover` get past this crash, and say how. Return None if it cannot."""
        return None


@dataclass(frozen=True)
class Built:
    """The attention metadata of one step: that of each KV cache group, and the drafter's."""

    groups: Sequence[object]
    drafter: object


@dataclass(frozen=True)
class MetadataStep:
    """A step whose inputs are ready. `run` is the engine's code that calls each builder."""

    builders: Sequence[Any]
    run: Callable[[], Built]


class MetadataDriver(ABC):
    """Drives an engine's attention layers and metadata builders, for the `metadata` law."""

    capabilities: MetadataCapabilities

    @abstractmethod
    def construct(self, kind: str) -> object:
        """Make a new attention layer with the engine's own constructor."""

    @abstractmethod
    def prepare(self, scenario: MetadataScenario) -> MetadataStep:
        """Write the step's inputs afresh. The same scenario gives the same builders."""


@dataclass(frozen=True)
class Place:
    """One process's place among the ranks of an engine."""

    rank: int
    size: int
    #: A new folder that only these ranks share, through which they can find each other.
    folder: Path


class Ranks(ABC):
    """How an engine runs on several tensor-parallel ranks, each in a process of its own."""

    size: int
    #: A folder for the files of all ranks.
    folder: Path
    #: Matches the paths of the files through which ranks talk to each other.
    collectives: re.Pattern[str]

    @abstractmethod
    def join(self, place: Place) -> None:
        """Make the drivers of this process run as one rank. The oracle's place has a size of 1."""

    @abstractmethod
    def fault_behind(self, error: BaseException) -> BaseException | None:
        """Say why several ranks did not start an engine that one rank starts.

        Return the engine's own exception, or None if it refuses that many ranks on purpose or lacks
        a device.
        """


class Backend(ABC):
    """One engine in one configuration. The constructor imports the engine.

    If the engine's spec allows it, workers are forked once the constructor and `preload` have run.
    These two must then start no thread or process group, and run no tensor operation in parallel.
    """

    version: str | None = None
    device = "cpu"
    runner: str | None = None
    #: Where the weights come from, and whether the engine's own code loads them.
    weights: str | None = None
    #: What takes the place of the device and of code that cannot run here, for the report.
    stand_ins: Sequence[str] = ()
    #: Glob patterns, within the engine's package, for the files whose line coverage is reported.
    speculative_code: Sequence[str] = ()
    #: Classes and functions in those files. A file that one of them moves to is reported too.
    speculative_names: Sequence[str] = ()

    @abstractmethod
    def __init__(self, options: Options) -> None: ...

    def forget_earlier_scenarios(self) -> None:  # noqa: B027
        """Reset what the engine keeps for the life of its process, such as kernels' counters."""

    def preload(self, law: str) -> None:  # noqa: B027
        """Import what the law's driver will need, so that no forked worker imports it again.

        This only saves time. Its error is reported only if setting the law up fails too.
        """

    def batch(self) -> BatchDriver:
        raise UnsupportedError("this engine's adapter does not drive its batch")

    def metadata(self) -> MetadataDriver:
        raise UnsupportedError("this engine's adapter does not drive its attention metadata")

    def decoding(self) -> DecodingDriver:
        raise UnsupportedError("this engine's adapter does not generate tokens")

    def ranks(self) -> Ranks | None:
        """Return None, unless the user wants `decoding` to run on several ranks."""
        return None

    def sampling(self) -> SamplingDriver:
        raise UnsupportedError("this engine's adapter does not drive its sampler")
