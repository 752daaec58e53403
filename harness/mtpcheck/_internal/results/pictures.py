"""What a report draws for a finding. It is stored, so that drawing needs no engine."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Excerpt:
    """Lines of the engine's source, from line `first` on. Lines `line` to `last` are the point."""

    label: str
    path: str
    first: int
    lines: tuple[str, ...]
    line: int
    last: int


@dataclass(frozen=True)
class Site:
    """One call of a function. `error` is what it raises, if its `status` is "failed"."""

    path: str
    line: int
    status: str  # "bound", "failed", "outside" or "unresolved"
    code: str = ""
    error: str = ""


@dataclass(frozen=True)
class Call:
    callee: str
    signatures: tuple[str, ...] = ()
    sites: tuple[Site, ...] = ()
    left_out: int = 0  # further sites, after the failing ones and the nearest
    diff: str | None = None


@dataclass(frozen=True)
class Frame:
    """A batch after one step. For each slot: who is there, and whose value the field has there."""

    step: str
    requests: tuple[str, ...]  # "" for an empty slot
    values: tuple[str, ...] = ()  # "" if there is none to judge, "?" if it is nobody's
    wrong: tuple[int, ...] = ()


@dataclass(frozen=True)
class Slots:
    field: str
    frames: tuple[Frame, ...]


@dataclass(frozen=True)
class Alias:
    """One field with several holders, and the function that wrote to it."""

    field: str
    in_place: bool
    writer: str
    holders: tuple[str, ...]
    before: str | None = None
    after: str | None = None


@dataclass(frozen=True)
class Round:
    """One verification. Its first draft is for the output token at index `start`."""

    start: int
    drafts: tuple[int, ...]
    accepted: int


@dataclass(frozen=True)
class Stream:
    name: str
    tokens: tuple[int, ...]
    logprobs: tuple[float | None, ...] = ()  # None for one that is not finite
    rounds: tuple[Round, ...] = ()


@dataclass(frozen=True)
class Divergence:
    """Two outputs for one prompt, and the index `at` which `field` first goes wrong."""

    prompt: tuple[int, ...]
    expected: Stream
    got: Stream
    field: str
    at: int | None = None
    #: By how much logprob the expected choice leads the one that was made, or two logprobs differ.
    margin: float | None = None
    margin_is_least: bool = False  # the choice was not among the likeliest tokens that are known
    tolerance: float | None = None
    round: int | None = None  # the `start` of the round at fault
    clean_draft: int | None = None  # the draft that belongs at `at`


@dataclass(frozen=True)
class Shares:
    """How often each token should be drawn and how often it was, in the draws that show a bias."""

    among: str
    draws: int
    expected: tuple[float, ...]
    got: tuple[float, ...]


@dataclass(frozen=True)
class Picture:
    excerpts: tuple[Excerpt, ...] = ()
    call: Call | None = None
    slots: Slots | None = None
    alias: Alias | None = None
    divergence: Divergence | None = None
    shares: Shares | None = None


def finite(value: float | None) -> float | None:
    """A number as JSON can hold it."""
    return round(float(value), 6) if value is not None and math.isfinite(value) else None
