"""The part of the protocol that generates tokens: a whole engine, and its sampler alone."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from mtpcheck._internal.scenarios.decoding import Settings
from mtpcheck._internal.scenarios.params import Params

NO_TOKEN = -1


@dataclass(frozen=True)
class Logprob:
    """A token under the model's own distribution, before any sampling parameter."""

    token: int
    logprob: float
    rank: int
    top_tokens: tuple[int, ...] = ()
    top_logprobs: tuple[float, ...] = ()

    def lead_over(self, rival: int) -> tuple[float, bool]:
        """How much likelier this token is, and whether that is only the least that it can be."""
        known = dict(zip(self.top_tokens, self.top_logprobs, strict=True))
        # A server may name a token by its text alone. Such a one is negative, and may be the rival.
        unnamed = [value for token, value in known.items() if token < 0]
        least = max(unnamed, default=min(self.top_logprobs, default=self.logprob))
        return self.logprob - known.get(rival, least), rival not in known


@dataclass(frozen=True)
class Output:
    tokens: list[int]
    finish_reason: str | None  # "stop", "length" or "abort"
    logprobs: list[Logprob] = field(default_factory=list)
    #: Entry i is the drafter's best guess at the token after token i.
    draft_logprobs: list[Logprob] = field(default_factory=list)
    drafted: int = 0
    accepted: int = 0


@dataclass(frozen=True)
class Turn:
    """What one step did for one request."""

    request: str
    verified: list[int]
    accepted: int
    new_tokens: list[int]
    proposed: list[int]
    #: For each proposed draft, how far the drafter's best logit led its second, if that is known.
    leads: list[float] = field(default_factory=list)
    #: Whether the engine left its drafter out by design, and `proposed` only fills the places.
    filler: bool = False
    #: Whether the tokens came from a prefill, as after a preemption, so that no drafts were due.
    prefill: bool = False


@dataclass(frozen=True)
class Slots:
    """One KV group in one step, by request: slots that it wrote, and earlier ones that it reads."""

    written: Mapping[str, Sequence[int]]
    held: Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class Step:
    turns: list[Turn]
    slots: list[Slots] = field(default_factory=list)


class Server(ABC):
    """A running engine."""

    def expect(self, requests: Sequence[Params]) -> None:  # noqa: B027
        """Hear of all requests before the first, to switch on what they need of the engine."""

    @abstractmethod
    def add(
        self, name: str, prompt: Sequence[int], max_tokens: int, params: Params, script: list[int]
    ) -> None:
        """`script[i]`, unless it is NO_TOKEN, replaces the draft of output token i."""

    @abstractmethod
    def abort(self, name: str) -> None: ...

    @abstractmethod
    def busy(self) -> bool: ...

    @abstractmethod
    def step(self) -> Step: ...

    @abstractmethod
    def output(self, name: str) -> Output: ...

    def poison(self) -> None:  # noqa: B027
        """Write garbage into the KV slots of rejected drafts, and into the batch's unused rows.

        A driver that cannot names "poison" as out of reach.
        """

    @abstractmethod
    def held_blocks(self) -> int:
        """How many KV blocks are not free."""

    @abstractmethod
    def effective(self) -> dict[str, int]:
        """Each feature's value as the engine had it so far. One that it dropped, or that never
        took effect, is 0."""


class DecodingDriver(ABC):
    vocab_size: int
    eos: Sequence[int]
    #: Logprobs of one token from two sound runs differ by less than this.
    tolerance: float
    #: How many MTP layers can take turns.
    mtp_layers: Sequence[int] = (1,)
    #: Fields of `Settings` that the user has fixed.
    pinned: Mapping[str, Any] = {}
    #: Whether the drafter applies a request's bias and penalties.
    adjusts_drafts: bool
    #: Whether it may draft whatever `Settings.drafts` says, as a server does.
    drafts_unasked = False
    #: Whether it verifies only the first drafts when it is short of tokens, blocks or length.
    trims_drafts = False
    #: Whether it drafts nothing once the drafts would not all fit a request's limit.
    stops_drafting = False
    #: Whether `Turn.leads` agree between sound runs, so that one that moves is a finding.
    steady_leads = False
    #: Features that no scenario can have, each with the reason. Scenarios are stripped of those
    #: that are a field of `Settings`, `Params` or `Request`, or "chunked_prefill".
    out_of_reach: Mapping[str, str] = {}
    #: Values of features that the engine refuses together, or of which it then drops one.
    excludes: Sequence[Mapping[str, int]] = ()
    #: Whether the model's end token ends a request even when it should be ignored.
    stops_early = False
    #: Why its sampled output is not meant to have the target's distribution, if it is not.
    lossy: str | None = None
    #: The smallest KV block that the engine takes; at least 4.
    block_size = 4
    #: The share of a profile's drawn scenarios that this engine has time for.
    effort = 1.0
    #: Settings under which the reference engine is meant to draft as this one does.
    reference_settings: Mapping[str, Any] = {}

    @abstractmethod
    def start(self, settings: Settings, longest: int) -> Server:
        """A new engine, for requests of up to `longest` tokens with their output."""


class DraftOracle(ABC):
    """A driver with this too can compute drafts apart from its engine. Without it, clean drafts
    are those that a new engine proposes when it is given the tokens so far as a prompt."""

    @abstractmethod
    def clean_draft_logits(
        self, settings: Settings, tokens: Sequence[int], drafts: Sequence[int]
    ) -> NDArray[Any]:
        """The drafter's logits with no cache: row i is for token i + 2 of `tokens + drafts`."""


@dataclass(frozen=True)
class ToyModel:
    """Logits by the token before: [vocabulary, vocabulary] each."""

    target: NDArray[Any]
    drafter: NDArray[Any]


class SamplingDriver(ABC):
    #: As for decoding. Scenarios leave out those that are a field of `Params`.
    out_of_reach: Mapping[str, str] = {}
    #: The setting under which verification is lossy by design, if the user chose one.
    lossy: str | None = None
    #: Further ways in which the engine drafts or verifies, and the one that `sample` takes next.
    variants: Sequence[str] = ()
    variant = ""
    #: The share of a profile's rounds and drawn scenarios that this engine has time for.
    effort = 1.0

    @abstractmethod
    def sample(
        self,
        model: ToyModel,
        prompt: Sequence[int],
        rows: Sequence[Params],
        drafts: int,
        rounds: int,
    ) -> NDArray[Any]:
        """Draft and verify with the engine's own code. The result is [rows, rounds, drafts + 1],
        filled up with NO_TOKEN. Nothing stops a request."""
