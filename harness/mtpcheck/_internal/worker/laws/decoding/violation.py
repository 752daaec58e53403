"""What a check of the `decoding` law reports when it finds something wrong."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from mtpcheck._internal.results.model import Finding, Note
from mtpcheck._internal.results.outputs import Logprob
from mtpcheck._internal.results.values import show


@dataclass(frozen=True)
class OutputLocation:
    """Where a request's output went wrong."""

    request: str
    #: The index of the first wrong token or logprob.
    index: int | None = None
    #: The expected token's logprob minus the actual token's, or the gap between two logprobs.
    margin: float | None = None
    margin_is_lower_bound: bool = False
    expected_logprobs: Sequence[Logprob] = ()
    actual_logprobs: Sequence[Logprob] = ()
    #: The number of output tokens before the round of drafts that is at fault.
    round_start: int | None = None
    drafts: Sequence[int] = ()
    #: The draft that should have been proposed at `index`.
    clean_draft: int | None = None


class Violation:
    """A finding, and the place to show in its picture."""

    def __init__(
        self,
        rule: str,
        field: str,
        message: str,
        expected: object,
        got: object,
        location: OutputLocation | None = None,
    ) -> None:
        notes = (Note("expected", show(expected)), Note("got", show(got)))
        self.finding = Finding("decoding", rule, "error", message, subject=field, notes=notes)
        self.location = location
        if location:
            index = location.round_start if location.index is None else location.index
            self.finding = replace(self.finding, request=location.request, index=index)
