"""The drivers that generate tokens: one for the whole engine, and one for its sampler alone."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from mtpcheck._internal.results.outputs import Output, Step
from mtpcheck._internal.scenarios.capabilities import DecodingCapabilities, SamplingCapabilities
from mtpcheck._internal.scenarios.decoding import Settings
from mtpcheck._internal.scenarios.params import Params


class EngineSession(ABC):
    """A running engine, which a law drives one step at a time."""

    def expect(self, requests: Sequence[Params]) -> None:  # noqa: B027
        """Announce all requests before the first is added, to switch on what they need."""

    @abstractmethod
    def add(
        self, name: str, prompt: Sequence[int], max_tokens: int, params: Params, script: list[int]
    ) -> None:
        """Add a request. `script[i]`, unless it is NO_TOKEN, replaces the draft of token i."""

    @abstractmethod
    def abort(self, name: str) -> None: ...

    @abstractmethod
    def busy(self) -> bool:
        """Say whether any request is unfinished."""

    @abstractmethod
    def step(self) -> Step: ...

    @abstractmethod
    def output(self, name: str) -> Output:
        """Return what the request has generated so far."""

    def poison(self) -> None:  # noqa: B027
        """Write garbage into the KV slots of rejected drafts, and into the batch's unused rows.

        A driver that cannot do this lists "poison" as unsupported.
        """

    @abstractmethod
    def held_blocks(self) -> int:
        """Count the KV blocks that are not free."""

    @abstractmethod
    def effective_features(self) -> dict[str, int]:
        """Return each feature's value as the engine has had it so far.

        A feature that the engine dropped, or that never took effect, has the value 0.
        """


class DecodingDriver(ABC):
    """Starts whole engines for the `decoding` law and for `compare`."""

    capabilities: DecodingCapabilities

    @abstractmethod
    def start(self, settings: Settings, longest: int) -> EngineSession:
        """Start a new engine, for requests of up to `longest` tokens of prompt and output."""


class DraftOracle(ABC):
    """A decoding driver that can also compute the right drafts without its engine.

    For other drivers, the right drafts are those that a new engine proposes when it is given the
    tokens so far as a prompt.
    """

    @abstractmethod
    def clean_draft_logits(
        self, settings: Settings, tokens: Sequence[int], drafts: Sequence[int]
    ) -> NDArray[Any]:
        """Compute the drafter's logits with no cache.

        Row i predicts token i + 2 of `tokens + drafts`.
        """


@dataclass(frozen=True)
class ToyModel:
    """Two tables of shape [vocabulary, vocabulary]. Row t has the logits that follow token t."""

    target: NDArray[Any]
    drafter: NDArray[Any]


class SamplingDriver(ABC):
    """Runs the engine's drafting and verification on a toy model, for the `sampling` law."""

    capabilities = SamplingCapabilities()
    #: The one of `capabilities.variants` that the next call of `sample` uses.
    variant = ""

    @abstractmethod
    def sample(
        self,
        model: ToyModel,
        prompt: Sequence[int],
        rows: Sequence[Params],
        drafts: int,
        rounds: int,
    ) -> NDArray[Any]:
        """Draft and verify with the engine's own code. Nothing stops a request.

        The result has the shape [rows, rounds, drafts + 1], and is padded with NO_TOKEN.
        """
