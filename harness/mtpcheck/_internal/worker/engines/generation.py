"""The driver that generates tokens with a whole engine."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from mtpcheck._internal.results.outputs import Output, Step
from mtpcheck._internal.scenarios.capabilities import DecodingCapabilities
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

    def dummy_step(self) -> None:
        """Run the models on made-up input, as an idle data-parallel rank does to keep in step."""
        raise NotImplementedError("this engine has no dummy steps")

    @abstractmethod
    def held_blocks(self) -> int:
        """Count the KV blocks that are not free."""

    @abstractmethod
    def effective_features(self) -> dict[str, int]:
        """Return each feature's value as the engine has had it so far.

        A feature that the engine dropped, or that never took effect, has the value 0.
        """

    def params_set(self) -> list[str]:
        """List those of `capabilities.engine_params` that some request has not left at default."""
        return []


class DecodingDriver(ABC):
    """Starts whole engines for the `decoding` law and for `compare`."""

    capabilities: DecodingCapabilities

    @property
    def oracle(self) -> "DecodingDriver":
        """The driver for the runs that say what is right. Of several ranks, it has only one."""
        return self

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
