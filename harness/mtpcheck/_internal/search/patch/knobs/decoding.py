"""The knobs of the `decoding` law's scenarios."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any

from mtpcheck._internal.scenarios.batch import NAMES
from mtpcheck._internal.scenarios.capabilities import DecodingCapabilities
from mtpcheck._internal.scenarios.decoding import (
    MAX_DRAFTS,
    MOST_NEW_TOKENS,
    DecodingScenario,
    Request,
)
from mtpcheck._internal.scenarios.params import Bias, Params, with_fields_reset
from mtpcheck._internal.search.patch.knobs.knob import Change, Knob
from mtpcheck._internal.search.patch.knobs.params import RANGES, with_changed

_LONGEST_PROMPT = 160
#: When a request runs alone, the law lets it go a few tokens further.
_LONGEST_OUTPUT = MOST_NEW_TOKENS - 4
#: The law knows only so many of the likeliest tokens when a request runs alone.
_MOST_LOGPROBS = 3
_SWITCHES = {
    "async_scheduling": "async asynchronous overlap",
    "graph_padding": "graph cudagraph pad padded padding capture",
    "preemption": "preempt preempted preemption resume resumed free evict",
    "reorder": "reorder swap order",
}
_VARIANT_SWITCHES = {
    "sampled_drafts": "probabilistic sample method draft logits",
    "drafts_by_batch_size": "dynamic schedule batch size",
    "processed_logprobs": "processed logprobs mode",
}
#: These knobs choose the index of the output at which an option takes effect.
_OPTIONS = {
    "banned_word": "bad word banned",
    "banned_phrase": "bad word phrase prefix",
    "allowed_tokens": "allowed mask",
    "grammar": "grammar structured bitmask guided",
    "thinking_budget": "think thinking budget reasoning",
    "reasoning_end": "reasoning reasoner ended think",
    "stop_string": "stop string text detokenize",
}
_STOPS: tuple[Any, ...] = ("token", "sequence")

_RequestTurn = Callable[[Request, Change, Random], Request]


def decoding_knobs(capabilities: DecodingCapabilities) -> list[Knob]:
    """Return the knobs. Whichever is turned, the scenario stays one that the engine supports."""
    knobs = []

    def add(field: str, words: str, low: float, high: float, turn: Any, weight: int = 1) -> None:
        def turn_and_fit(old: DecodingScenario, change: Change, random: Random) -> DecodingScenario:
            return _valid(turn(old, change, random), capabilities)

        if field not in capabilities.unsupported and field not in capabilities.pinned:
            knobs.append(Knob(words, low, high, turn_and_fit, weight))

    def add_setting(field: str, words: str, low: int, high: int) -> None:
        add(field, words, low, high, partial(_turn_setting, field))

    def add_request(field: str, words: str, low: float, high: float, turn: _RequestTurn) -> None:
        add(field, words, low, high, partial(_turn_requests, turn))

    add_setting("drafts", "draft speculative spec k step substep depth", 0, MAX_DRAFTS)
    add_setting("mtp_layers", "mtp layer", 1, max(capabilities.mtp_layers))
    add_setting("chunk", "chunk chunked prefill budget scheduled query", 0, 64)
    add_setting("block_size", "block page size", capabilities.min_block_size, 64)
    add_setting("max_seqs", "max seq capacity waiting", 2, len(NAMES))
    for field, words in _SWITCHES.items():
        add_setting(field, words, 0, 1)
    if capabilities.has_dummy_steps:
        add_setting("dummy_steps", "dummy idle warmup dp", 0, 1)
    for field, words in _VARIANT_SWITCHES.items():
        if field in capabilities.variants:
            add_setting(field, words, 0, 1)
    for field, words in _OPTIONS.items():
        if field in capabilities.options:
            add_request(field, words, -1, 8, partial(_turn_option, field))
    add("max_len", "max model len limit room", 0, 32, _turn_room)
    add("", "batch bsz bs size request req row seq running decode", 1, len(NAMES), _turn_batch)
    add("", "row index other mixed", 1, 3, partial(_turn_neighbours, capabilities), weight=10)
    add("prefix_cache", "prefix cache cached caching hit block", 0, 16, _turn_cached_blocks)
    words = "prompt len length seq position context computed token prefill input block"
    add_request("", words, 1, _LONGEST_PROMPT, partial(_turn_prompt, capabilities))
    words = "max output generated new token len length position step"
    add_request("", words, 1, _LONGEST_OUTPUT, partial(_turn_field, "max_tokens"))
    add_request("", "arrival waiting prefill mixed", 0, 8, partial(_turn_field, "arrival"))
    add_request("abort", "abort aborted cancel", 0, 8, partial(_turn_field, "abort_after"))
    add_request("accept", "accept accepted reject rejected bonus", 0, MAX_DRAFTS, _turn_accepted)
    add_request("stop", "stop finish finished end", 0, 16, _turn_stop)
    add_request("ignore_eos", "eos end ignore", 0, 1, partial(_turn_eos, capabilities))
    for field in ("logprobs", "draft_logprobs"):
        add_request(field, field, -1, _MOST_LOGPROBS, partial(_turn_logprobs, field))
    for field, (words, low, high) in RANGES.items():
        add_request(field, words, low, high, partial(_turn_param, capabilities, field))
    return [knob for knob in knobs if knob.low < knob.high]


def _valid(scenario: DecodingScenario, capabilities: DecodingCapabilities) -> DecodingScenario:
    settings, requests = scenario.settings, []
    for request in scenario.requests:
        params = replace(
            request.params, min_tokens=min(request.params.min_tokens, request.max_tokens)
        )
        if not (params.temperature and capabilities.may_sample(settings.verifier)):
            params = with_fields_reset(params, {"temperature", "top_k", "top_p", "min_p", "seed"})
        accept = () if params.temperature else request.accept
        requests.append(replace(request, params=params, accept=accept))
    if settings.block_size != capabilities.block_size:  # Engines take only powers of two.
        settings = replace(settings, block_size=1 << (settings.block_size - 1).bit_length())
    if settings.mtp_layers not in capabilities.mtp_layers:
        settings = replace(settings, mtp_layers=max(capabilities.mtp_layers))
    return capabilities.fit(DecodingScenario(settings, tuple(requests)))


def _turn_setting(
    field: str, scenario: DecodingScenario, change: Change, random: Random
) -> DecodingScenario:
    old = getattr(scenario.settings, field)
    settings = replace(scenario.settings, **{field: type(old)(change(old))})
    return replace(scenario, settings=settings)


def _turn_room(scenario: DecodingScenario, change: Change, random: Random) -> DecodingScenario:
    """Change how many tokens the model's length leaves after the longest prompt."""
    longest = max(len(request.prompt) for request in scenario.requests)
    room = change(max(scenario.settings.max_len - longest, 0))
    return replace(scenario, settings=replace(scenario.settings, max_len=room and longest + room))


def _turn_cached_blocks(
    scenario: DecodingScenario, change: Change, random: Random
) -> DecodingScenario:
    """Add a late request that shares so many blocks with the first. 0 switches the cache off."""
    settings, first = scenario.settings, scenario.requests[0]
    blocks = change(len(first.prompt) // settings.block_size * settings.prefix_cache)
    if not blocks:
        return replace(scenario, settings=replace(settings, prefix_cache=False))
    length = min(blocks * settings.block_size + 2, _LONGEST_PROMPT)
    first = replace(first, prompt=(first.prompt * length)[:length], abort_after=0)
    late = replace(first, arrival=first.arrival + 2 + length // (settings.chunk or length))
    requests = (first, *scenario.requests[1 : len(NAMES) - 1], late)
    return DecodingScenario(replace(settings, prefix_cache=True, max_len=0), requests)


def _turn_batch(scenario: DecodingScenario, change: Change, random: Random) -> DecodingScenario:
    """Change the number of requests, and let all of them run together."""
    count, old = change(len(scenario.requests)), scenario.requests
    requests = []
    for number in range(count):
        request = old[number % len(old)]
        prompt = request.prompt[number // len(old) :] or request.prompt * 2
        length = max(request.max_tokens, 2 * scenario.settings.drafts + 3)
        requests.append(
            replace(request, prompt=prompt, max_tokens=length, arrival=0, abort_after=0)
        )
    settings = replace(scenario.settings, max_seqs=max(count, scenario.settings.max_seqs))
    if random.random() < 0.7:  # These keep requests waiting.
        settings = with_fields_reset(settings, {"preemption", "chunk"})
    return DecodingScenario(settings, tuple(requests))


def _turn_requests(
    turn: _RequestTurn, scenario: DecodingScenario, change: Change, random: Random
) -> DecodingScenario:
    """Change every request, or some of them, so that they run beside others that differ."""
    count = len(scenario.requests)
    chosen = random.sample(range(count), random.choice([count, -(-count // 2)]))
    requests = tuple(
        turn(request, change, random) if number in chosen else request
        for number, request in enumerate(scenario.requests)
    )
    settings = scenario.settings
    if settings.max_len:  # The longest prompt keeps its room for output.
        longest, before = (max(len(r.prompt) for r in rs) for rs in (requests, scenario.requests))
        settings = replace(settings, max_len=settings.max_len + longest - before)
    return DecodingScenario(settings, requests)


def _turn_field(field: str, request: Request, change: Change, random: Random) -> Request:
    return replace(request, **{field: change(getattr(request, field))})


def _turn_accepted(request: Request, change: Change, random: Random) -> Request:
    count = change(max(request.accept, default=0))
    return replace(request, accept=(count,), max_tokens=max(request.max_tokens, 2 * count + 3))


def _turn_stop(request: Request, change: Change, random: Random) -> Request:
    at, length = change(request.stop_at), request.max_tokens
    stop = random.choice(_STOPS)
    return replace(request, stop=stop, stop_at=at, max_tokens=max(length, at + 2))


def _turn_logprobs(field: str, request: Request, change: Change, random: Random) -> Request:
    """The value -1 stands for no logprobs."""
    old = getattr(request.params, field)
    new = change(-1 if old is None else old)
    values: dict[str, Any] = {field: None if new < 0 else new}
    return replace(request, params=replace(request.params, **values))


def _turn_option(field: str, request: Request, change: Change, random: Random) -> Request:
    """The value -1 switches the option off."""
    old = getattr(request.options, field)
    index = change(-1 if old is None else old)
    values: dict[str, Any] = {field: None if index < 0 else index}
    length = max(request.max_tokens, index + 3)
    return replace(request, options=replace(request.options, **values), max_tokens=length)


def _turn_param(
    capabilities: DecodingCapabilities, field: str, request: Request, change: Change, random: Random
) -> Request:
    params = with_changed(request.params, field, change, capabilities.vocab_size, random)
    if params.temperature and params.seed is None:
        params = replace(params, seed=random.randint(1, 99))
    longest = max(request.max_tokens, params.min_tokens)
    return replace(request, params=params, max_tokens=longest)


def _turn_prompt(
    capabilities: DecodingCapabilities, request: Request, change: Change, random: Random
) -> Request:
    length = change(len(request.prompt))
    more = (random.randrange(3, capabilities.vocab_size - 1) for _ in range(length))
    return replace(request, prompt=(*request.prompt, *more)[:length])


def _turn_neighbours(
    capabilities: DecodingCapabilities, old: DecodingScenario, change: Change, random: Random
) -> DecodingScenario:
    """Put other requests in front. A bug often harms a request by what its neighbour has."""
    others = []
    for _ in range(change(1)):
        prompt = random.choices(range(3, capabilities.vocab_size - 1), k=random.randint(1, 6))
        params = Params(logprobs=1)
        if random.random() < 0.5:
            params = Params(temperature=1.0, seed=random.randint(1, 99))
        others.append(Request(tuple(prompt), random.randint(8, 16), params))
    requests = (*others, *old.requests)[-len(NAMES) :]
    seats = max(old.settings.max_seqs, len(requests))
    return DecodingScenario(replace(old.settings, max_seqs=seats), requests)


def _turn_eos(
    capabilities: DecodingCapabilities, request: Request, change: Change, random: Random
) -> Request:
    biases = tuple(Bias(token, 9.0) for token in capabilities.eos_token_ids[:1])
    ends = change(not request.params.ignore_eos)
    params = replace(request.params, ignore_eos=not ends, logit_bias=biases if ends else ())
    return replace(request, params=params)
