"""What a comparison needs of an engine, and what the engine returns for each prompt."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Protocol

from mtpcheck._internal.results.model import Finding
from mtpcheck._internal.results.outputs import Output, RequestStep, rounds_of
from mtpcheck._internal.results.pictures import Round
from mtpcheck._internal.scenarios.decoding import Request

Tokens = tuple[int, ...]
#: How many of the likeliest tokens each engine reports at each position.
TOP_LOGPROBS = 5


@dataclass(frozen=True)
class Generation:
    """An engine's output for one prompt, and the steps that produced it."""

    output: Output
    request_steps: list[RequestStep] = field(default_factory=list)
    #: Whether the request asked for logprobs, whether or not any came back.
    logprobs_requested: bool = True
    #: Whether the model's end token may end the output early. Some servers cannot ignore it.
    may_stop_early: bool = False

    def has_right_length(self, max_tokens: int) -> bool:
        stopped = self.may_stop_early and self.output.finish_reason == "stop"
        length = len(self.output.tokens)
        return length == max_tokens or (stopped and length < max_tokens)

    def has_wrong_logprob_count(self) -> bool:
        return self.logprobs_requested and len(self.output.logprobs) != len(self.output.tokens)

    def rounds(self, offset: int = 0) -> tuple[Round, ...]:
        """List the verifications of drafts, with `offset` added to their positions."""
        return rounds_of(self.request_steps, offset)

    def proposals(self, offset: int = 0) -> dict[int, RequestStep]:
        """Return the steps that proposed drafts, by the position that the first draft predicts."""
        ends = accumulate(len(step.new_tokens) for step in self.request_steps)
        return {
            offset + end: step
            for end, step in zip(ends, self.request_steps, strict=True)
            if step.proposed and 0 < end < len(self.output.tokens)
        }


class CrashError(Exception):
    """The engine raised an exception, hung or died while it generated."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.message)
        self.finding = finding


class TokenGenerator(Protocol):
    """One of the two engines of a comparison."""

    #: The most that the engine's dtype can move a logprob, however much noise is measured.
    tolerance: float

    def generate(self, requests: Sequence[Request]) -> list[Generation]:
        """Serve the requests together. A failure of the engine raises CrashError."""

    def draft_logit_margin(self, tokens: Tokens, drafts: Tokens) -> float | None:
        """Return the drafter's top-2 logit margin after `tokens + drafts`, if it can be known."""
