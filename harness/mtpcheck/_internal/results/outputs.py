"""What an engine generated for a request, and what each of its steps did."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from mtpcheck._internal.results.pictures import Round

NO_TOKEN = -1


@dataclass(frozen=True)
class Logprob:
    """A token under the model's own distribution, before any sampling parameter is applied."""

    token: int
    logprob: float
    rank: int
    top_tokens: tuple[int, ...] = ()
    top_logprobs: tuple[float, ...] = ()

    def margin_over(self, rival: int) -> tuple[float, bool]:
        """Return how much likelier this token is, and whether that is only a lower bound."""
        known = dict(zip(self.top_tokens, self.top_logprobs, strict=True))
        # A token that a server names only by its text has a negative id, and may be the rival.
        unnamed = [value for token, value in known.items() if token < 0]
        bound = max(unnamed, default=min(self.top_logprobs, default=self.logprob))
        return self.logprob - known.get(rival, bound), rival not in known


@dataclass(frozen=True)
class Output:
    """Everything that a client has received for one request."""

    tokens: list[int]
    finish_reason: str | None  # "stop", "length", "abort" or "repetition"
    logprobs: list[Logprob] = field(default_factory=list)
    #: Entry i is the drafter's best guess at the token after token i.
    draft_logprobs: list[Logprob] = field(default_factory=list)
    drafted: int = 0
    accepted: int = 0
    #: The remaining fields are for a request with options. This is None without a tokenizer.
    text: str | None = None
    cumulative_logprob: float | None = None
    #: An entry for each token of the prompt but the first.
    prompt_logprobs: list[Logprob] = field(default_factory=list)
    #: For each output token, the logprobs of the tokens that the request asked for.
    token_logprobs: list[list[float]] = field(default_factory=list)


@dataclass(frozen=True)
class RequestStep:
    """What one step of the engine did for one request."""

    request: str
    #: The drafts of the step before, which this step verified.
    verified: list[int]
    accepted: int
    new_tokens: list[int]
    #: The drafts for the next step.
    proposed: list[int]
    #: For each proposed draft, the drafter's best logit minus its second best, if that is known.
    logit_margins: list[float] = field(default_factory=list)
    #: Whether the engine skipped its drafter by design, so that `proposed` holds placeholders.
    filler: bool = False
    #: Whether the tokens came from a prefill, as after a preemption, so that no drafts were due.
    prefill: bool = False
    #: The number of placeholders that padded the request in place of drafts.
    placeholders: int = 0
    #: If the engine chooses the number of drafts for each step, the number that it chose.
    chosen_drafts: int | None = None


@dataclass(frozen=True)
class Slots:
    """The KV slots of one cache group in one step, by request."""

    written: Mapping[str, Sequence[int]]
    #: The slots of earlier tokens, which the step reads.
    held: Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class Step:
    """One step of the engine."""

    request_steps: list[RequestStep]
    slots: list[Slots] = field(default_factory=list)


def rounds_of(steps: Iterable[RequestStep], start: int = 0) -> tuple[Round, ...]:
    """List one request's verifications. It had `start` output tokens before the first step."""
    rounds = []
    for step in steps:
        if step.verified:
            rounds.append(Round(start, tuple(step.verified), step.accepted))
        start += len(step.new_tokens)
    return tuple(rounds)
