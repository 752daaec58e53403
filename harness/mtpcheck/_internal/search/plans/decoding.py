"""The decoding scenarios of a run: those that it always has, and those that Hypothesis draws."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product
from random import Random
from typing import Any

from hypothesis import strategies as st

from mtpcheck._internal.scenarios.capabilities import DecodingCapabilities
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings
from mtpcheck._internal.scenarios.params import Bias, Params
from mtpcheck._internal.search.plans.mixes import FeatureSpace, Mix

_LONGEST_PROMPT = 14
_MOST_SECOND_TRIES = 8
_PENALTIES = (
    {"repetition_penalty": 1.8},
    {"presence_penalty": -2.0},
    {"frequency_penalty": -1.5, "repetition_penalty": 1.3},
)


def prompt(
    capabilities: DecodingCapabilities, stem: int, length: int, shared: int = _LONGEST_PROMPT
) -> tuple[int, ...]:
    """Prompts of one stem have their first `shared` tokens in common."""
    random = Random(stem)
    tokens = [random.randrange(3, capabilities.vocab_size - 1) for _ in range(length)]
    return tuple(token + (i >= shared) for i, token in enumerate(tokens))


def planned_decoding(
    capabilities: DecodingCapabilities, strength: int, seed: int
) -> list[DecodingScenario]:
    """Chance covers a rare mix only now and then, so mixes and boundaries are laid out."""
    mixes = FeatureSpace(capabilities.features, strength, capabilities.incompatible).covering_mixes(
        seed
    )
    scenarios = [_busy(capabilities, mix, seed) for mix in mixes]
    scenarios += [
        *_sampled(capabilities, seed),
        _same_blocks(capabilities, seed),
        *_sweep(capabilities, seed),
    ]
    scenarios.append(_repeating(capabilities, seed))
    return [capabilities.fit(scenario) for scenario in scenarios]


def second_tries(
    capabilities: DecodingCapabilities, strength: int, seed: int, had: Iterable[Mix]
) -> Iterator[DecodingScenario]:
    """One feature can keep another from taking effect. What was missed is tried alone."""
    features = capabilities.features
    absent = FeatureSpace(features, strength, capabilities.incompatible).missing_from(had)
    for some in sorted(absent, key=sorted)[:_MOST_SECOND_TRIES]:
        mix = {name: values[0] for name, values in features.items()} | dict(some)
        yield capabilities.fit(_busy(capabilities, mix, seed + 1))


def _busy(capabilities: DecodingCapabilities, mix: Mix, seed: int) -> DecodingScenario:
    """Requests that make every feature of the mix take effect.

    Three decode together, which is padded. The late ones share prefixes with the first that end
    at a block's edge and just past it. One leaves early, and its gap puts a prefill in front.
    """
    block, mix = capabilities.block_size, defaultdict(int, mix)
    settings = Settings(
        drafts=mix["drafts"],
        async_scheduling=bool(mix["async_scheduling"]),
        graph_padding=bool(mix["graph_padding"]),
        chunk=(block + 1) * mix["chunked_prefill"],
        prefix_cache=bool(mix["prefix_cache"]),
        preemption=bool(mix["preemption"]),
        reorder=bool(mix["reorder"]),
        block_size=block,
        poison=True,
    )
    params = Params(
        logprobs=2 if mix["logprobs"] else None, draft_logprobs=2 if mix["draft_logprobs"] else None
    )
    edge = 2 * block
    requests = (
        Request(prompt(capabilities, seed + 1, 2), 3, params),
        Request(prompt(capabilities, seed, edge + 2, edge + 2), 20, params),
        Request(prompt(capabilities, seed + 2, 1), 16, params),
        Request(
            prompt(capabilities, seed + 3, 3), 14, replace(params, logprobs=params.logprobs and 1)
        ),
        Request(prompt(capabilities, seed, edge + 3, shared=edge), 8, params, arrival=2),
        Request(prompt(capabilities, seed, edge + 3, shared=edge + 1), 6, params, arrival=4),
    )
    return DecodingScenario(settings, requests)


def _sweep(capabilities: DecodingCapabilities, seed: int) -> Iterator[DecodingScenario]:
    """Every count of accepted drafts, from every offset in a block, and into every kind of end."""
    block = capabilities.block_size
    for drafts, fast in product((2, 3), (False, True)):
        settings = Settings(
            drafts, async_scheduling=fast, graph_padding=fast, block_size=block, max_seqs=12,
            poison=True,
        )  # fmt: skip
        counts = range(drafts + 1)
        across_pages = [
            Request(
                prompt(capabilities, seed, length), 9, accept=(*counts[first:], *counts[:first])
            )
            for length, first in product(range(max(block - 3, 1), block + 1), counts)
        ]
        yield DecodingScenario(settings, tuple(across_pages[fast::2]))
        whole = Request(prompt(capabilities, seed, 3), 9, Params(logprobs=1), accept=(drafts,))
        ends = [replace(whole, max_tokens=2 + at) for at in counts]
        ends += [
            replace(whole, stop="sequence" if fast else "token", stop_at=1 + at) for at in counts
        ]
        early = [
            replace(whole, stop="token", stop_at=at, params=Params(min_tokens=at + late))
            for at, late in ((2, 0), (2, 1), (3, 1))
        ]
        ends.append(replace(whole, stop="sequence", stop_at=1, max_tokens=3))  # both in one run
        yield DecodingScenario(settings, tuple(ends))
        yield DecodingScenario(settings, tuple(early))  # apart, so that neither hides the other
        to_limit = [replace(whole, prompt=prompt(capabilities, seed, 1 + at)) for at in counts]
        yield DecodingScenario(replace(settings, max_len=8), tuple(to_limit))


def _sampled(capabilities: DecodingCapabilities, seed: int) -> Iterator[DecodingScenario]:
    """Each sampling parameter beside a request that lacks it, while rows move and are preempted."""
    tokens = prompt(capabilities, seed, 6)
    penalised = [Params(**penalty) for penalty in _PENALTIES]  # type: ignore[arg-type]
    eos = _ending(capabilities)
    greedy = [
        *penalised,
        Params(logit_bias=(Bias(tokens[0], 4.0),), draft_logprobs=1),
        eos,
        replace(eos, min_tokens=4),
    ]
    seeded = [Params(temperature=1.0, top_k=k, seed=seed + n) for n, k in enumerate((4, 0, 4, 0))]
    seeded *= capabilities.seed_fixes_tokens
    for some, busy in product((greedy, seeded), (False, True)):
        settings = Settings(
            drafts=2 + busy, mtp_layers=max(capabilities.mtp_layers) if busy else 1,
            async_scheduling=busy, graph_padding=busy, chunk=4 * busy, prefix_cache=busy,
            preemption=busy, reorder=True, block_size=capabilities.block_size,
        )  # fmt: skip
        requests = [Request(tokens[:2], 2), Request(tokens, 12, abort_after=4)]
        requests += [Request(tokens, 12, params, arrival=n // 2) for n, params in enumerate(some)]
        yield DecodingScenario(settings, tuple(requests))


def _repeating(capabilities: DecodingCapabilities, seed: int) -> DecodingScenario:
    """A model that seldom repeats itself hardly shows a penalty's history. These requests are
    drawn to their earlier tokens, and grow until one is preempted."""
    size = capabilities.block_size
    params = Params(repetition_penalty=0.3, frequency_penalty=1.0)
    requests = (Request(prompt(capabilities, seed + n, 2), 30, params) for n in range(2))
    return DecodingScenario(Settings(2, preemption=True, block_size=size), tuple(requests))


def _same_blocks(capabilities: DecodingCapabilities, seed: int) -> DecodingScenario:
    """Equal blocks behind other beginnings, and at other positions, are not the same prefix."""
    size = capabilities.block_size
    block, other = prompt(capabilities, seed, size), prompt(capabilities, seed + 1, size)
    params = Params(logprobs=1, draft_logprobs=1)
    prompts = (other + block * 2 + block[:2], block * 3 + block[:2], block * 3 + other[:2])
    requests = (Request(tokens, 3, params, arrival=2 * n) for n, tokens in enumerate(prompts))
    return DecodingScenario(Settings(2, prefix_cache=True, block_size=size), tuple(requests))


def _ending(capabilities: DecodingCapabilities) -> Params:
    """Parameters under which the end token comes soon."""
    return Params(
        ignore_eos=False, logit_bias=tuple(Bias(t, 9.0) for t in capabilities.eos_token_ids[:1])
    )


@st.composite
def _requests(draw: st.DrawFn, capabilities: DecodingCapabilities, drafts: int) -> Request:
    def now_and_then(*values: Any) -> Any:
        return draw(st.sampled_from([values[0]] * (2 * len(values)) + list(values[1:])))

    seeded = [
        Params(temperature=0.8, top_k=5, seed=n) for n in (1, 2)
    ] * capabilities.seed_fixes_tokens
    params = now_and_then(Params(), _ending(capabilities), *seeded)
    params = replace(
        params,
        **now_and_then({}, *_PENALTIES),
        min_tokens=now_and_then(0, 2, 5),
        logprobs=draw(st.sampled_from([None, 0, 3])),
        draft_logprobs=draw(st.sampled_from([None, 1])),
    )
    lengths = st.integers(1, _LONGEST_PROMPT)
    scripted = st.lists(st.integers(0, drafts), max_size=0 if params.seed else 3)
    stop = now_and_then("none", "token", "sequence")
    return Request(
        prompt(
            capabilities,
            draw(st.integers(0, 1)),
            draw(lengths),
            now_and_then(_LONGEST_PROMPT, 4, 5),
        ),
        max(draw(st.integers(1, 12)), params.min_tokens),
        params,
        arrival=draw(st.integers(0, 4)),
        abort_after=now_and_then(0, 1, 3),
        accept=now_and_then((), tuple(draw(scripted))),
        stop=stop,
        stop_at=0 if stop == "none" else draw(st.integers(0, 7)),
    )


@st.composite
def decoding_scenarios(draw: st.DrawFn, capabilities: DecodingCapabilities) -> DecodingScenario:
    drafts, flags = draw(st.sampled_from([1, 2, 3, 4, 0])), st.booleans()
    requests = tuple(draw(st.lists(_requests(capabilities, drafts), min_size=1, max_size=4)))
    small = [2] * (capabilities.block_size == 4 and capabilities.effort == 1)
    room = draw(st.sampled_from([0, 0, 0, 2, 5]))
    settings = Settings(
        drafts=drafts,
        mtp_layers=draw(st.sampled_from(capabilities.mtp_layers)),
        async_scheduling=draw(flags),
        graph_padding=draw(flags),
        chunk=draw(st.sampled_from([0, 3, 8])),
        prefix_cache=draw(flags),
        preemption=draw(flags),
        reorder=draw(flags),
        block_size=draw(st.sampled_from([capabilities.block_size, *small, 16])),
        max_len=room and room + max(len(request.prompt) for request in requests),
        max_seqs=draw(st.sampled_from([8, 3, 2])),
        poison=draw(flags),
    )
    return capabilities.fit(DecodingScenario(settings, requests))
