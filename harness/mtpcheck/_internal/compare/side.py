"""One of the two engines, as the comparison sees it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Protocol

from mtpcheck._internal.results.model import Finding
from mtpcheck._internal.results.outputs import Output, RequestStep, rounds_of
from mtpcheck._internal.results.pictures import Round
from mtpcheck._internal.scenarios.decoding import Request

Tokens = tuple[int, ...]
#: How many of the likeliest tokens each side reports.
TOP = 5


@dataclass(frozen=True)
class Answer:
    """What an engine gave for one prompt, and the steps that it took."""

    output: Output
    request_steps: list[RequestStep] = field(default_factory=list)
    has_logprobs: bool = True  # by what was asked, whatever came
    may_stop: bool = False  # at the model's end token, which a server may be unable to ignore

    def is_whole(self, max_tokens: int) -> bool:
        stopped = self.may_stop and self.output.finish_reason == "stop"
        count = len(self.output.tokens)
        return count == max_tokens or (stopped and count < max_tokens)

    def rounds(self, offset: int = 0) -> tuple[Round, ...]:
        return rounds_of(self.request_steps, offset)

    def proposals(self, offset: int = 0) -> dict[int, RequestStep]:
        """The steps that proposed drafts, by the index of the token that the first one guesses."""
        ends = zip(
            accumulate(len(t.new_tokens) for t in self.request_steps),
            self.request_steps,
            strict=True,
        )
        last = len(self.output.tokens)
        return {
            offset + end: request_step
            for end, request_step in ends
            if request_step.proposed and 0 < end < last
        }


class CrashError(Exception):
    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.message)
        self.finding = finding


class Side(Protocol):
    #: The most that its logprobs may move for its dtype, whatever is measured.
    tolerance: float

    def generate(self, requests: Sequence[Request]) -> list[Answer]:
        """Serve the requests together. An exception in the engine is a CrashError."""

    def draft_logit_margin(self, tokens: Tokens, drafts: Tokens) -> float | None:
        """How far its best draft after `tokens + drafts` leads the second, if it can tell."""
