"""Defines the data from which the HTML report illustrates findings and line coverage.

The data is stored in the result, so a report can be drawn without the engine or its source.
The field names are keys of `result.json`, so they must not change.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Excerpt:
    """Source lines, starting at line number `first`. Lines `line` to `last` are highlighted."""

    label: str
    path: str
    first: int
    lines: tuple[str, ...]
    line: int
    last: int


@dataclass(frozen=True)
class Listing:
    """One function of a file whose line coverage was measured."""

    name: str  # such as "Drafter.propose", or "" for lines outside any function
    first: int
    last: int
    lines: tuple[str, ...] = ()  # its source, if the report has lines to show in it


@dataclass(frozen=True)
class Site:
    """One call site. If its `status` is "failed", `error` is the exception that it raises."""

    path: str
    line: int
    status: str  # "bound", "failed", "outside" or "unresolved"
    code: str = ""
    error: str = ""


@dataclass(frozen=True)
class Call:
    """The callee of a failing call, with its signatures and its call sites."""

    callee: str
    signatures: tuple[str, ...] = ()
    sites: tuple[Site, ...] = ()
    #: How many sites are not listed. The failing sites and the nearest ones are listed first.
    left_out: int = 0
    diff: str | None = None  # a patch that fixes the call


@dataclass(frozen=True)
class Frame:
    """The state of a batch after one step, slot by slot."""

    step: str
    requests: tuple[str, ...]  # the request in each slot, or "" for an empty slot
    #: The request whose value the field has in each slot. It is "" if there is no value to judge,
    #: and "?" if the value belongs to no request.
    values: tuple[str, ...] = ()
    wrong: tuple[int, ...] = ()  # the slots that have a wrong value


@dataclass(frozen=True)
class Slots:
    """How one per-request field of a batch changed, step by step."""

    field: str
    frames: tuple[Frame, ...]


@dataclass(frozen=True)
class Alias:
    """A field that several objects share, and the function that wrote to it."""

    field: str
    in_place: bool  # whether the value was mutated, rather than the field reassigned
    writer: str
    holders: tuple[str, ...]
    before: str | None = None
    after: str | None = None


@dataclass(frozen=True)
class Round:
    """One verification step. Its first draft is for the output token at index `start`."""

    start: int
    drafts: tuple[int, ...]
    accepted: int
    #: False if these drafts were proposed and never verified, so that `accepted` means nothing.
    verified: bool = True


@dataclass(frozen=True)
class LogprobEntry:
    """All that an engine reported for one token's logprobs. None is a value that is not finite."""

    token: int
    logprob: float | None
    rank: int
    top_tokens: tuple[int, ...] = ()
    top_logprobs: tuple[float | None, ...] = ()

    @classmethod
    def at(cls, index: int | None, entries: Sequence[Any]) -> "LogprobEntry | None":
        """Convert one of an output's `Logprob`s, if there is one at `index`."""
        if index is None or not 0 <= index < len(entries):
            return None
        entry = entries[index]
        tops = tuple(entry.top_tokens), tuple(map(finite, entry.top_logprobs))
        return cls(entry.token, finite(entry.logprob), entry.rank, *tops)


@dataclass(frozen=True)
class Stream:
    """One request's output tokens, and the verification steps that produced them."""

    name: str
    tokens: tuple[int, ...]
    logprobs: tuple[float | None, ...] = ()  # None stands for a logprob that is not finite
    rounds: tuple[Round, ...] = ()
    entry: LogprobEntry | None = None  # the logprobs at the index where the streams differ


@dataclass(frozen=True)
class Divergence:
    """The expected and the actual output for a prompt. `field` first differs at index `at`."""

    prompt: tuple[int, ...]
    expected: Stream
    got: Stream
    field: str
    at: int | None = None
    #: The expected token's logprob minus the chosen token's, or the gap between two logprobs.
    margin: float | None = None
    #: Whether `margin` is only a lower bound, as the chosen token is not among the top logprobs.
    margin_is_least: bool = False
    tolerance: float | None = None
    round: int | None = None  # the `start` of the round at fault
    clean_draft: int | None = None  # the draft that should have been proposed at `at`


@dataclass(frozen=True)
class Shares:
    """The expected and the observed frequency of each token, in the draws that show a bias."""

    among: str  # describes those draws
    draws: int
    expected: tuple[float, ...]
    got: tuple[float, ...]


@dataclass(frozen=True)
class Picture:
    """All illustrations of one finding. Each check fills in the kinds that apply to it."""

    excerpts: tuple[Excerpt, ...] = ()
    call: Call | None = None
    slots: Slots | None = None
    alias: Alias | None = None
    divergence: Divergence | None = None
    shares: Shares | None = None


def finite(value: float | None) -> float | None:
    """Round a number for storage. Infinity and NaN, which JSON cannot hold, become None."""
    return round(float(value), 6) if value is not None and math.isfinite(value) else None
