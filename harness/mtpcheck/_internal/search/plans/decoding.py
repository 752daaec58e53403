"""Generates the scenarios of the `decoding` law."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from hypothesis import strategies as st

from mtpcheck._internal.scenarios.capabilities import DecodingCapabilities
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings
from mtpcheck._internal.scenarios.params import Bias, Params
from mtpcheck._internal.search.plans.cached_prompts import cached_prompt_scenario
from mtpcheck._internal.search.plans.lookups import lookup_scenarios
from mtpcheck._internal.search.plans.mixes import Combination, FeatureSpace, Mix
from mtpcheck._internal.search.plans.prompts import MAX_PROMPT_LENGTH, make_prompt
from mtpcheck._internal.search.plans.recurrent_states import recurrent_state_scenarios
from mtpcheck._internal.search.plans.reply_tags import reply_tag_scenarios
from mtpcheck._internal.search.plans.request_options import option_scenarios, with_drawn_options
from mtpcheck._internal.search.plans.schedule_edges import edge_scenarios
from mtpcheck._internal.search.plans.shard_edges import shard_edge_scenarios
from mtpcheck._internal.search.plans.weight_updates import weight_update_scenarios

_PROMPT_FAMILIES = 10_000
_PENALTIES = (
    {"repetition_penalty": 1.8},
    {"presence_penalty": -2.0},
    {"frequency_penalty": -1.5, "repetition_penalty": 1.3},
)


def planned_decoding(
    capabilities: DecodingCapabilities, strength: int, seed: int
) -> list[DecodingScenario]:
    """Return the scenarios that every run plays.

    Random draws seldom hit a rare combination of features or a boundary, so these are planned.
    """
    scenarios = [
        *_parameter_scenarios(capabilities, seed),
        _repeated_blocks_scenario(capabilities, seed),
        *_boundary_scenarios(capabilities, seed),
        *_stop_scenarios(capabilities, seed),
        _penalty_history_scenario(capabilities, seed),
        _mixed_step_scenario(capabilities, seed),
    ]
    if capabilities.first_looked_up_draft is not None:
        scenarios += lookup_scenarios(capabilities, seed)
    if capabilities.has_recurrent_state:
        scenarios += recurrent_state_scenarios(capabilities, seed)
    if capabilities.has_dummy_steps:
        scenarios += _dummy_step_scenarios(capabilities, seed)
    scenarios += shard_edge_scenarios(capabilities.vocab_size, capabilities.ranks)
    if _plays_options(capabilities, strength):
        scenarios += [*edge_scenarios(capabilities, seed), *option_scenarios(capabilities, seed)]
        scenarios += reply_tag_scenarios(capabilities, strength, seed)
        scenarios += weight_update_scenarios(capabilities, seed)
        scenarios.append(cached_prompt_scenario(capabilities, seed))
    return [*mix_scenarios(capabilities, strength, seed), *map(capabilities.fit, scenarios)]


def mix_scenarios(
    capabilities: DecodingCapabilities, strength: int, seed: int
) -> list[DecodingScenario]:
    """Return the scenarios with which a plan begins: one for each mix of features."""
    space = FeatureSpace(capabilities.features, strength, capabilities.incompatible)
    mixes = space.covering_mixes(seed)
    return [capabilities.fit(_scenario_for_mix(capabilities, mix, seed)) for mix in mixes]


def _plays_options(capabilities: DecodingCapabilities, strength: int) -> bool:
    """Say whether a run has time for request options and variants, and the engine has any."""
    return strength > 1 and bool(capabilities.options or capabilities.variants)


def second_tries(
    capabilities: DecodingCapabilities, strength: int, seed: int, mixes_so_far: Iterable[Mix]
) -> dict[Combination, DecodingScenario]:
    """Return a scenario for each combination of features that has not taken effect so far.

    One feature can keep another from taking effect, so the other features are switched off here.
    """
    features = capabilities.features
    missing = FeatureSpace(features, strength, capabilities.incompatible).missing_from(mixes_so_far)
    off = {name: values[0] for name, values in features.items()}
    return {
        wanted: capabilities.fit(_scenario_for_mix(capabilities, off | dict(wanted), seed + 1))
        for wanted in sorted(missing, key=sorted)
    }


def _scenario_for_mix(capabilities: DecodingCapabilities, mix: Mix, seed: int) -> DecodingScenario:
    """Build a scenario whose requests make every feature of the mix take effect.

    Three requests decode together, a batch size that graph padding rounds up. The two late requests
    share a prefix with an earlier one: one prefix ends at a block boundary, and the other just past
    it. One request finishes early, and the gap that it leaves puts a prefill in front of the
    decodes.
    """
    block, mix = capabilities.block_size, defaultdict(int, mix)
    settings = Settings(
        drafts=mix["drafts"],
        async_scheduling=bool(mix["async_scheduling"]),
        graph_padding=bool(mix["graph_padding"]),
        chunk=block + 1 if mix["chunked_prefill"] else 0,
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
        Request(make_prompt(capabilities, seed + 1, 2), 3, params),
        Request(make_prompt(capabilities, seed, edge + 2, edge + 2), 20, params),
        Request(make_prompt(capabilities, seed + 2, 1), 16, params),
        Request(
            make_prompt(capabilities, seed + 3, 3),
            14,
            replace(params, logprobs=params.logprobs and 1),
        ),
        Request(make_prompt(capabilities, seed, edge + 3, shared=edge), 8, params, arrival=2),
        Request(make_prompt(capabilities, seed, edge + 3, shared=edge + 1), 6, params, arrival=4),
    )
    return DecodingScenario(settings, requests)


def _boundary_scenarios(
    capabilities: DecodingCapabilities, seed: int
) -> Iterator[DecodingScenario]:
    """Yield scenarios with scripted drafts that cross block boundaries and the ends of requests.

    They have every number of accepted drafts, from each of the last offsets in a block, and up to
    every kind of end: `max_tokens`, a stop token or sequence, `min_tokens` and the model's length.
    """
    block = capabilities.block_size
    for drafts, optimised in product((2, 3), (False, True)):
        settings = Settings(
            drafts,
            async_scheduling=optimised,
            graph_padding=optimised,
            block_size=block,
            max_seqs=12,
            poison=True,
        )
        counts = range(drafts + 1)
        across_blocks = [
            Request(
                make_prompt(capabilities, seed, length),
                9,
                accept=(*counts[first:], *counts[:first]),
            )
            for length, first in product(range(max(block - 3, 1), block + 1), counts)
        ]
        yield DecodingScenario(
            settings, tuple(across_blocks[1::2] if optimised else across_blocks[::2])
        )
        all_accepted = Request(
            make_prompt(capabilities, seed, 3), 9, Params(logprobs=1), accept=(drafts,)
        )
        ends = [replace(all_accepted, max_tokens=2 + at) for at in counts]
        ends += [
            replace(all_accepted, stop="sequence" if optimised else "token", stop_at=1 + at)
            for at in counts
        ]
        with_min_tokens = [
            replace(all_accepted, stop="token", stop_at=at, params=Params(min_tokens=at + extra))
            for at, extra in ((2, 0), (2, 1), (3, 1))
        ]
        # The stop sequence and max_tokens both fall within one run of accepted drafts.
        ends.append(replace(all_accepted, stop="sequence", stop_at=1, max_tokens=3))
        yield DecodingScenario(settings, tuple(ends))
        # These have their own scenario, so that a bug in one group cannot mask one in the other.
        yield DecodingScenario(settings, tuple(with_min_tokens))
        to_limit = [
            replace(all_accepted, prompt=make_prompt(capabilities, seed, 1 + at)) for at in counts
        ]
        yield DecodingScenario(replace(settings, max_len=8), tuple(to_limit))


def _stop_scenarios(capabilities: DecodingCapabilities, seed: int) -> Iterator[DecodingScenario]:
    """Yield scenarios in which every row has other stops, with speculation and without.

    An engine may end requests with other code in each case. A request's own stop sequence comes
    after some that are unlikely to occur, and one stop comes just as `min_tokens` allows it. A
    late request takes over the KV blocks of the first two that end, and the row of only one.
    """
    block, requests = capabilities.block_size, []
    for n in range(4):
        unlikely = tuple(make_prompt(capabilities, seed + n + k, 3 + k) for k in range(n % 3))
        prompt, params = make_prompt(capabilities, seed + n, 2), Params(stop_sequences=unlikely)
        requests.append(Request(prompt, 7, params, stop="sequence", stop_at=max(n, 1)))
    requests += [
        Request(prompt, 7, Params(min_tokens=3), stop="token", stop_at=3),
        Request(prompt, 7, stop="sequence"),  # a sequence of one token
        Request(make_prompt(capabilities, seed + 4, 4 * block), 5, arrival=3),
    ]
    for drafts in (0, 2):
        yield DecodingScenario(Settings(drafts, block_size=block), tuple(requests))


def _parameter_scenarios(
    capabilities: DecodingCapabilities, seed: int
) -> Iterator[DecodingScenario]:
    """Put each sampling parameter beside a request without it, while rows move or are preempted."""
    tokens = make_prompt(capabilities, seed, 6)
    penalised = [Params(**penalty) for penalty in _PENALTIES]  # type: ignore[arg-type]
    eos = _early_eos_params(capabilities)
    greedy = [
        *penalised,
        Params(logit_bias=(Bias(tokens[0], 4.0),), draft_logprobs=1),
        eos,
        replace(eos, min_tokens=4),
    ]
    seeded = []
    if capabilities.seed_fixes_tokens:
        seeded = [
            Params(temperature=1.0, top_k=top_k, seed=seed + n)
            for n, top_k in enumerate((4, 0, 4, 0))
        ]
    for group, all_features in product((greedy, seeded), (False, True)):
        settings = Settings(
            drafts=3 if all_features else 2,
            mtp_layers=max(capabilities.mtp_layers) if all_features else 1,
            async_scheduling=all_features,
            graph_padding=all_features,
            chunk=4 if all_features else 0,
            prefix_cache=all_features,
            preemption=all_features,
            reorder=True,
            block_size=capabilities.block_size,
        )
        requests = [Request(tokens[:2], 2), Request(tokens, 12, abort_after=4)]
        requests += [Request(tokens, 12, params, arrival=n // 2) for n, params in enumerate(group)]
        yield DecodingScenario(settings, tuple(requests))


def _penalty_history_scenario(capabilities: DecodingCapabilities, seed: int) -> DecodingScenario:
    """Build a scenario whose output depends strongly on the token history that penalties use.

    A model that seldom repeats itself hardly shows a wrong history. These requests therefore favour
    their earlier tokens, and grow until one of them is preempted.
    """
    size = capabilities.block_size
    params = Params(repetition_penalty=0.3, frequency_penalty=1.0)
    requests = (Request(make_prompt(capabilities, seed + n, 2), 30, params) for n in range(2))
    return DecodingScenario(Settings(2, preemption=True, block_size=size), tuple(requests))


def _repeated_blocks_scenario(capabilities: DecodingCapabilities, seed: int) -> DecodingScenario:
    """Build a scenario whose prompts have equal blocks that the prefix cache must keep apart.

    The blocks follow different tokens or are at different positions, so they are not one prefix.
    """
    size = capabilities.block_size
    block, other = (
        make_prompt(capabilities, seed, size),
        make_prompt(capabilities, seed + 1, size),
    )
    params = Params(logprobs=1, draft_logprobs=1)
    prompts = (other + block * 2 + block[:2], block * 3 + block[:2], block * 3 + other[:2])
    requests = (Request(tokens, 3, params, arrival=2 * n) for n, tokens in enumerate(prompts))
    return DecodingScenario(Settings(2, prefix_cache=True, block_size=size), tuple(requests))


def _mixed_step_scenario(capabilities: DecodingCapabilities, seed: int) -> DecodingScenario:
    """Build a scenario in which one step holds a decode, a prompt's later chunk and a new prompt.

    Attention backends split such a step by kind, and join the results again.
    """
    block, params = capabilities.block_size, Params(logprobs=1)
    requests = (
        Request(make_prompt(capabilities, seed, 2), 8, params),
        Request(make_prompt(capabilities, seed + 1, 3 * block), 2, params),
        Request(make_prompt(capabilities, seed + 2, block - 1), 2, params, arrival=1),
    )
    return DecodingScenario(Settings(2, chunk=block, block_size=block), requests)


def _dummy_step_scenarios(
    capabilities: DecodingCapabilities, seed: int
) -> Iterator[DecodingScenario]:
    """Yield scenarios in which dummy steps meet running requests, and a prefix that nobody holds.

    A dummy step that uses the slots or states of the step before it damages them, which the next
    logprobs show. The last request arrives when the others have ended, and finds a cached prefix.
    """
    block, params = capabilities.block_size, Params(logprobs=1)
    long_prompt = make_prompt(capabilities, seed, 2 * block + 2, 2 * block + 2)
    requests = (
        Request(long_prompt, 5, params),
        Request(make_prompt(capabilities, seed + 1, 3), 8, params, accept=(2, 0, 1)),
        Request(long_prompt, 3, params, arrival=10),
    )
    eager = Settings(2, prefix_cache=True, block_size=block, dummy_steps=True)
    optimised = replace(eager, async_scheduling=True, graph_padding=True, chunk=block + 1)
    # Later draft passes overwrite what the target's pass left behind, so one engine has none.
    for settings in (replace(eager, drafts=1), eager):
        yield DecodingScenario(settings, requests)
    excludes_async = {"async_scheduling": 1, "logprobs": 1} in capabilities.incompatible
    yield DecodingScenario(optimised, requests).without({"logprobs"} if excludes_async else ())


def _early_eos_params(capabilities: DecodingCapabilities) -> Params:
    """Return parameters under which the model soon generates its end-of-sequence token."""
    return Params(
        ignore_eos=False, logit_bias=tuple(Bias(t, 9.0) for t in capabilities.eos_token_ids[:1])
    )


@st.composite
def _requests(
    draw: st.DrawFn, capabilities: DecodingCapabilities, drafts: int, family: int
) -> Request:
    """Draw a request whose prompt is of `family` or the next, so that some share a prefix."""

    def usually(usual: Any, *rare: Any) -> Any:
        """Draw `usual` more than two times in three, and otherwise one of the `rare` values."""
        return draw(st.sampled_from([usual] * (2 * (len(rare) + 1)) + list(rare)))

    seeded = []
    if capabilities.seed_fixes_tokens:
        seeded = [Params(temperature=0.8, top_k=5, seed=seed) for seed in (1, 2)]
    params = usually(Params(), _early_eos_params(capabilities), *seeded)
    params = replace(
        params,
        **usually({}, *_PENALTIES),
        min_tokens=usually(0, 2, 5),
        logprobs=draw(st.sampled_from([None, 0, 3])),
        draft_logprobs=draw(st.sampled_from([None, 1])),
    )
    lengths = st.integers(1, MAX_PROMPT_LENGTH)
    scripted = st.lists(st.integers(0, drafts), max_size=0 if params.seed else 3)
    stop = usually("none", "token", "sequence")
    return Request(
        make_prompt(
            capabilities,
            family + draw(st.integers(0, 1)),
            draw(lengths),
            usually(MAX_PROMPT_LENGTH, 4, 5),
        ),
        max(draw(st.integers(1, 12)), params.min_tokens),
        params,
        arrival=draw(st.integers(0, 4)),
        abort_after=usually(0, 1, 3),
        accept=usually((), tuple(draw(scripted))),
        stop=stop,
        stop_at=0 if stop == "none" else draw(st.integers(0, 7)),
    )


@st.composite
def decoding_scenarios(
    draw: st.DrawFn, capabilities: DecodingCapabilities, seed: int = 0, strength: int = 1
) -> DecodingScenario:
    """Draw random settings and up to four requests, and fit them to what the engine supports."""
    drafts, flags = draw(st.sampled_from([1, 2, 3, 4, 0])), st.booleans()
    # Hypothesis favours small numbers, so the seed itself moves the prompts too.
    family = seed * _PROMPT_FAMILIES + draw(st.integers(0, _PROMPT_FAMILIES - 1))
    one_request = _requests(capabilities, drafts, family)
    requests = tuple(draw(st.lists(one_request, min_size=1, max_size=4)))
    tiny_block = [2] if capabilities.block_size == 4 and capabilities.effort == 1 else []
    output_room = draw(st.sampled_from([0, 0, 0, 2, 5]))
    settings = Settings(
        drafts=drafts,
        mtp_layers=draw(st.sampled_from(capabilities.mtp_layers)),
        async_scheduling=draw(flags),
        graph_padding=draw(flags),
        chunk=draw(st.sampled_from([0, 3, 8])),
        prefix_cache=draw(flags),
        preemption=draw(flags),
        reorder=draw(flags),
        block_size=draw(st.sampled_from([capabilities.block_size, *tiny_block, 16])),
        max_len=output_room + max(len(request.prompt) for request in requests)
        if output_room
        else 0,
        max_seqs=draw(st.sampled_from([8, 3, 2])),
        poison=draw(flags),
    )
    scenario = DecodingScenario(settings, requests)
    if _plays_options(capabilities, strength) and draw(flags):
        scenario = draw(with_drawn_options(capabilities, scenario))
    return capabilities.fit(scenario)
