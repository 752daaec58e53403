"""Scenarios of the `decoding` law: requests that a whole engine serves with some features on."""

from collections.abc import Collection, Container, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from mtpcheck._internal.scenarios.batch import NAMES
from mtpcheck._internal.scenarios.params import (
    Params,
    changed,
    describe_fields,
    with_each_field_reset,
    with_fields_reset,
)
from mtpcheck._internal.scenarios.request_options import RequestOptions

MAX_DRAFTS = 8
#: The longest output in a generated scenario, and in one that a user writes.
MOST_NEW_TOKENS = 64
MAX_OUTPUT_TOKENS = 1000
#: A request that runs alone is asked for up to this many tokens more than in its scenario.
EXTRA_TOKENS_ALONE = 4
_LONG_PROMPT = 512
#: The fields of `Settings` that choose among an engine's own ways to do one job.
VARIANT_FIELDS = (
    "sampled_drafts",
    "drafts_by_batch_size",
    "verifier",
    "processed_logprobs",
    "reasoning_parser",
    "grammar_backend",
    "weight_update",
    "reply_tag",
)


@dataclass(frozen=True)
class Settings:
    """An engine's configuration. The defaults are the plain engine that runs a request alone."""

    drafts: int = 0
    mtp_layers: int = 1
    async_scheduling: bool = False
    graph_padding: bool = False
    #: The most prompt tokens in one step. 0 switches chunked prefill off.
    chunk: int = 0
    prefix_cache: bool = False
    #: Whether the KV pool holds little more than the longest request, which forces preemptions.
    preemption: bool = False
    reorder: bool = False
    block_size: int = 16
    #: The most tokens of prompt and output together. 0 means a limit that no request reaches.
    max_len: int = 0
    max_seqs: int = 8
    #: Whether garbage is written before every step to the memory that nothing should read.
    poison: bool = False
    #: Whether a dummy step, as of an idle data-parallel rank, runs before every real one.
    dummy_steps: bool = False
    #: Whether the drafts of a request that samples are sampled too.
    sampled_drafts: bool = False
    #: The engine's name for another way to verify drafts than its default, such as "block".
    verifier: str = ""
    #: Whether logprobs are taken after the penalties, the temperature and top-k, and not before.
    processed_logprobs: bool = False
    #: The engine's name for another parser of reasoning than the one that the adapter prefers.
    reasoning_parser: str = ""
    #: The engine's name for another library that matches grammars than its default.
    grammar_backend: str = ""
    #: Whether a step with three requests proposes one draft, and a step with more proposes none.
    drafts_by_batch_size: bool = False
    #: The adapter's name for a way to load the same weights again, as reinforcement learning loads
    #: new ones. It happens whenever a request arrives at an idle engine.
    weight_update: str = ""
    #: Whether the engine masks all but a tag, such as `<response>`, after it has closed reasoning.
    #: It takes effect only if every request has a thinking budget, and no other option.
    reply_tag: bool = False

    def __post_init__(self) -> None:
        sizes = (self.mtp_layers, self.block_size, self.max_seqs, self.chunk + 1, self.max_len + 1)
        if not 0 <= self.drafts <= MAX_DRAFTS or min(sizes) < 1:
            raise ValueError("a setting is out of range")


@dataclass(frozen=True)
class Request:
    """One request, with the steps at which it arrives and is aborted."""

    prompt: tuple[int, ...]
    max_tokens: int
    params: Params = Params()  # noqa: RUF009
    #: The number of steps that run before the request is added.
    arrival: int = 0
    #: The number of steps after its arrival at which the request is aborted. 0 means never.
    abort_after: int = 0
    #: How many drafts are right in each step. The pattern repeats, and the drafts are scripted to
    #: match it. If it is empty, the engine's drafter proposes the drafts.
    accept: tuple[int, ...] = ()
    #: The kind of stop condition, taken from the request's own output so that it is sure to occur.
    stop: Literal["none", "token", "sequence"] = "none"
    #: The index of the output token at which the stop token or stop sequence ends.
    stop_at: int = 0
    options: RequestOptions = RequestOptions()  # noqa: RUF009

    def __post_init__(self) -> None:
        if isinstance(self.prompt, str):
            raise TypeError("a prompt is a tuple of token ids; `Engine.encode` makes one from text")
        if not 1 <= self.max_tokens <= MAX_OUTPUT_TOKENS + EXTRA_TOKENS_ALONE:
            raise ValueError(f"max_tokens must be from 1 to {MAX_OUTPUT_TOKENS:,}")
        counts = (self.arrival, self.abort_after, self.stop_at, *self.accept, *self.prompt)
        if not self.prompt or min(counts) < 0:
            raise ValueError("a request has no prompt, or a number out of range")

    def describe(self, name: str) -> str:
        details = [f"prompt {list(self.prompt)}", f"max_tokens={self.max_tokens}"]
        details += [*describe_fields(self.params), *describe_fields(self.options)]
        if self.accept:
            details.append(f"drafts scripted so that {list(self.accept)} are right in turn")
        if self.stop != "none":
            details.append(f"a stop {self.stop} that ends at output {self.stop_at}")
        if self.abort_after:
            details.append(f"aborted {self.abort_after} steps later")
        when = f"at step {self.arrival} " if self.arrival else ""
        return f"{when}add {name} ({', '.join(details)})"

    def features(self) -> set[str]:
        others = {"accept": self.accept, "stop": self.stop != "none", "abort": self.abort_after}
        switched_on = (name for name, on in others.items() if on)
        return {*changed(self.params), *changed(self.options), *switched_on}

    def without(self, names: Container[str]) -> "Request":
        """Return the request with these of its fields, parameters and options at their defaults."""
        params = with_fields_reset(self.params, names)
        options = with_fields_reset(self.options, names)
        return with_fields_reset(replace(self, params=params, options=options), names)

    def simpler(self) -> Iterator["Request"]:
        yield from with_each_field_reset(self)
        for params in with_each_field_reset(self.params):
            yield replace(self, params=params)
        for options in with_each_field_reset(self.options):
            yield replace(self, options=options)
        for size in _smaller_sizes(self.max_tokens):
            yield replace(self, max_tokens=size)
        for size in _smaller_sizes(len(self.prompt)):
            yield replace(self, prompt=self.prompt[:size])


@dataclass(frozen=True)
class DecodingScenario:
    """An engine that is started with `settings`, and serves `requests` until all have ended."""

    settings: Settings
    requests: tuple[Request, ...]

    def __post_init__(self) -> None:
        if not 1 <= len(self.requests) <= len(NAMES):
            raise ValueError(f"a scenario has 1 to {len(NAMES)} requests")
        if 0 < self.settings.max_len <= max(len(request.prompt) for request in self.requests):
            raise ValueError("max_len leaves a request no room for output")

    @property
    def is_long(self) -> bool:
        """Whether a request is far longer than a generated one, and so may need more time."""
        return any(
            request.max_tokens > MOST_NEW_TOKENS or len(request.prompt) > _LONG_PROMPT
            for request in self.requests
        )

    def named(self) -> dict[str, Request]:
        return dict(zip(NAMES, self.requests, strict=False))

    def steps(self) -> list[str]:
        settings = ", ".join(describe_fields(self.settings)) or "no speculation"
        start = f"start the engine ({settings})"
        requests = self.named()
        by_arrival = sorted(requests, key=lambda name: requests[name].arrival)
        return [start, *(requests[name].describe(name) for name in by_arrival), "run to the end"]

    def features(self) -> frozenset[str]:
        """Return the names of the features that are switched on.

        The block size and the batch size do not count, as a bug seen at one size may occur at
        others.
        """
        settings = set(changed(self.settings)) - {"block_size", "max_seqs"}
        return frozenset(settings.union(*(request.features() for request in self.requests)))

    def without(self, features: Collection[str]) -> "DecodingScenario":
        """Return the same scenario with these features switched off."""
        names = {"abort_after" if name == "abort" else name for name in features}
        requests = tuple(request.without(names) for request in self.requests)
        return DecodingScenario(with_fields_reset(self.settings, names), requests)

    def size(self) -> tuple[int, ...]:
        tokens = sum(len(request.prompt) + request.max_tokens for request in self.requests)
        return len(self.requests), len(self.features()), tokens

    def simpler(self) -> Iterator["DecodingScenario"]:
        """Yield the scenarios that are one change simpler, the largest change first."""
        requests = self.requests
        if len(requests) > 1:
            yield from (replace(self, requests=(request,)) for request in requests)
            for i in range(len(requests)):
                yield replace(self, requests=requests[:i] + requests[i + 1 :])
        for settings in with_each_field_reset(self.settings):
            yield replace(self, settings=settings)
        for drafts in range(1, self.settings.drafts):
            yield replace(self, settings=replace(self.settings, drafts=drafts))
        for i, request in enumerate(requests):
            for simpler in request.simpler():
                yield replace(self, requests=(*requests[:i], simpler, *requests[i + 1 :]))


def _smaller_sizes(size: int) -> list[int]:
    return sorted({1, size // 2, size * 3 // 4} - {0, size})
