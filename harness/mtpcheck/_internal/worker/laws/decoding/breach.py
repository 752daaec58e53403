"""The first thing that went wrong in a scenario. What follows from it is no second bug."""

from collections.abc import Sequence
from dataclasses import dataclass

from mtpcheck._internal.results.model import Finding, Note
from mtpcheck._internal.results.outputs import Logprob
from mtpcheck._internal.results.values import show


@dataclass(frozen=True)
class Spot:
    """Where in a request's output it went wrong. Only the finding's picture needs this."""

    request: str
    at: int | None = None
    margin: float | None = None
    margin_is_least: bool = False
    logprobs: tuple[Sequence[Logprob], Sequence[Logprob]] = ((), ())  # expected, and got
    round: int | None = None  # the tokens that were out before the drafts at fault
    drafts: Sequence[int] = ()
    clean_draft: int | None = None


class BreachError(Exception):
    def __init__(
        self,
        rule: str,
        field: str,
        message: str,
        expected: object,
        got: object,
        spot: Spot | None = None,
    ) -> None:
        super().__init__(message)
        notes = (Note("expected", show(expected)), Note("got", show(got)))
        self.finding = Finding("decoding", rule, "error", message, subject=field, notes=notes)
        self.spot = spot
