"""Requests served by a whole engine, under one mix of its features."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from mtpcheck._internal.scenarios.batch import NAMES
from mtpcheck._internal.scenarios.params import (
    Params,
    changed,
    spelled,
    with_defaults,
    with_one_default,
)

MOST_DRAFTS = 8
MOST_NEW_TOKENS = 64


@dataclass(frozen=True)
class Settings:
    """The defaults are the plainest engine: what a request gets when it runs alone."""

    drafts: int = 0
    mtp_layers: int = 1
    async_scheduling: bool = False
    graph_padding: bool = False
    chunk: int = 0  # prompt tokens in one step; 0 for no chunked prefill
    prefix_cache: bool = False
    preemption: bool = False  # the KV pool holds the longest request and little more
    reorder: bool = False
    block_size: int = 16
    max_len: int = 0  # of prompt and output; 0 for no limit that matters
    max_seqs: int = 8
    poison: bool = False  # garbage is written wherever nothing may read, before every step

    def __post_init__(self) -> None:
        sizes = (self.mtp_layers, self.block_size, self.max_seqs, self.chunk + 1, self.max_len + 1)
        if not 0 <= self.drafts <= MOST_DRAFTS or min(sizes) < 1:
            raise ValueError("a setting is out of range")


@dataclass(frozen=True)
class Request:
    prompt: tuple[int, ...]
    max_tokens: int
    params: Params = Params()  # noqa: RUF009
    arrival: int = 0  # steps before it is added
    abort_after: int = 0  # steps; 0 for never
    #: How many drafts are right in each step, over and over. Empty leaves drafts to the drafter.
    accept: tuple[int, ...] = ()
    #: A stop made of the request's own output, so that it is sure to occur: at this index.
    stop: Literal["none", "token", "sequence"] = "none"
    stop_at: int = 0

    def __post_init__(self) -> None:
        counts = (self.arrival, self.abort_after, self.stop_at, *self.accept, *self.prompt)
        if not self.prompt or not 1 <= self.max_tokens <= MOST_NEW_TOKENS or min(counts) < 0:
            raise ValueError("a request has no prompt, or a number out of range")

    def describe(self, name: str) -> str:
        words = [f"prompt {list(self.prompt)}", f"max_tokens={self.max_tokens}"]
        words += spelled(self.params)
        if self.accept:
            words.append(f"drafts scripted so that {list(self.accept)} are right in turn")
        if self.stop != "none":
            words.append(f"a stop {self.stop} that ends at output {self.stop_at}")
        if self.abort_after:
            words.append(f"aborted {self.abort_after} steps later")
        return f"{f'at step {self.arrival} ' * bool(self.arrival)}add {name} ({', '.join(words)})"

    def features(self) -> set[str]:
        others = {"accept": self.accept, "stop": self.stop != "none", "abort": self.abort_after}
        return {*changed(self.params), *(name for name, on in others.items() if on)}

    def simpler(self) -> Iterator["Request"]:
        yield from with_one_default(self)
        for params in with_one_default(self.params):
            yield replace(self, params=params)
        for size in _smaller(self.max_tokens):
            yield replace(self, max_tokens=size)
        for size in _smaller(len(self.prompt)):
            yield replace(self, prompt=self.prompt[:size])


@dataclass(frozen=True)
class DecodingScenario:
    settings: Settings
    requests: tuple[Request, ...]

    def __post_init__(self) -> None:
        if not 1 <= len(self.requests) <= len(NAMES):
            raise ValueError(f"a scenario has 1 to {len(NAMES)} requests")
        if 0 < self.settings.max_len <= max(len(request.prompt) for request in self.requests):
            raise ValueError("max_len leaves a request no room for output")

    def named(self) -> dict[str, Request]:
        return dict(zip(NAMES, self.requests, strict=False))

    def steps(self) -> list[str]:
        start = f"start the engine ({', '.join(spelled(self.settings)) or 'no speculation'})"
        arrivals = sorted(self.named().items(), key=lambda pair: pair[1].arrival)
        return [start, *(request.describe(name) for name, request in arrivals), "run to the end"]

    def features(self) -> frozenset[str]:
        """What is switched on. Sizes are not features: a bug that one shows, others may."""
        settings = set(changed(self.settings)) - {"block_size", "max_seqs"}
        return frozenset(settings.union(*(request.features() for request in self.requests)))

    def without(self, features: Collection[str]) -> "DecodingScenario":
        """The same scenario with these switched off."""
        names = {"abort_after" if name == "abort" else name for name in features}
        requests = (replace(r, params=with_defaults(r.params, names)) for r in self.requests)
        return DecodingScenario(
            with_defaults(self.settings, names), tuple(with_defaults(r, names) for r in requests)
        )

    def size(self) -> tuple[int, ...]:
        tokens = sum(len(request.prompt) + request.max_tokens for request in self.requests)
        return len(self.requests), len(self.features()), tokens

    def simpler(self) -> Iterator["DecodingScenario"]:
        """Scenarios one change simpler, the boldest first."""
        requests = self.requests
        if len(requests) > 1:
            yield from (replace(self, requests=(request,)) for request in requests)
            for i in range(len(requests)):
                yield replace(self, requests=requests[:i] + requests[i + 1 :])
        for settings in with_one_default(self.settings):
            yield replace(self, settings=settings)
        for drafts in range(1, self.settings.drafts):
            yield replace(self, settings=replace(self.settings, drafts=drafts))
        for i, request in enumerate(requests):
            for simpler in request.simpler():
                yield replace(self, requests=(*requests[:i], simpler, *requests[i + 1 :]))


def _smaller(size: int) -> list[int]:
    return sorted({1, size // 2, size * 3 // 4} - {0, size})
