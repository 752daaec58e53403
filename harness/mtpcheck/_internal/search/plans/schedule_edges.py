"""Plans `decoding` scenarios at the edges of a schedule, under each way to draft and to verify.

An engine treats a request differently when it has no drafts yet, or no room for them: it pads the
request with placeholders, trims its drafts, or skips the drafter. Every verifier must cope.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from mtpcheck._internal.scenarios.capabilities import DecodingCapabilities
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.search.plans.prompts import make_prompt

#: These parameters take the verifier's path for sampling, and yet must give the greedy tokens.
TOP_ONE = Params(temperature=1.0, top_k=1)
_DRAFTS = 3


def edge_scenarios(capabilities: DecodingCapabilities, seed: int) -> Iterator[DecodingScenario]:
    variants = capabilities.variants
    ways = product(
        ("", *variants.get("verifier", ())), (False, *variants.get("sampled_drafts", ()))
    )
    for verifier, sampled_drafts in ways:
        settings = Settings(
            _DRAFTS,
            block_size=capabilities.block_size,
            verifier=verifier,
            sampled_drafts=sampled_drafts,
        )
        joining = _joining_requests(capabilities, seed, verifier)
        yield DecodingScenario(replace(settings, max_seqs=4), joining)
        optimised = replace(settings, async_scheduling=True, graph_padding=True, max_seqs=4)
        yield DecodingScenario(optimised, joining)
        yield _preempted_near_the_limit(capabilities, seed, settings)
    yield from _joining_near_the_limit(capabilities, seed)
    yield from _resumed_in_two_chunks(capabilities, seed)
    yield from model_edge_scenarios(capabilities, seed)
    if "drafts_by_batch_size" in variants:
        yield from _growing_and_shrinking_batches(capabilities, seed)
    if "processed_logprobs" in variants:
        yield _processed_logprobs_scenario(capabilities, seed)


def model_edge_scenarios(
    capabilities: DecodingCapabilities, seed: int
) -> Iterator[DecodingScenario]:
    """Yield the edges that concern a model's own layers, and so are played on every model."""
    yield _uneven_drafts_scenario(capabilities, seed)
    if capabilities.has_recurrent_state:
        yield _one_token_prompt_scenario(capabilities, seed)


def _one_token_prompt_scenario(capabilities: DecodingCapabilities, seed: int) -> DecodingScenario:
    """Build the smallest scenario in which a prompt of one token joins a request that decodes.

    A recurrent layer may take that prefill for a decode, or keep its padding in the state.
    """
    running = Request(make_prompt(capabilities, seed, 1), 2)
    joining = Request(make_prompt(capabilities, seed + 1, 1), 2, Params(logprobs=0), arrival=1)
    return DecodingScenario(Settings(1, block_size=capabilities.block_size), (running, joining))


def _uneven_drafts_scenario(capabilities: DecodingCapabilities, seed: int) -> DecodingScenario:
    """Build a scenario in which one request has no room for its draft, while another has one.

    A model's attention may then take one of them for a prefill. With async scheduling, the host
    does not know yet that the previous drafts were rejected.
    """
    near_the_limit = Request(make_prompt(capabilities, seed, 4), 6, Params(logprobs=0), accept=(0,))
    beside = Request(make_prompt(capabilities, seed + 1, 1), 6)
    settings = Settings(1, async_scheduling=True, block_size=capabilities.block_size, max_len=10)
    return DecodingScenario(settings, (near_the_limit, beside))


def _joining_requests(
    capabilities: DecodingCapabilities, seed: int, verifier: str
) -> tuple[Request, ...]:
    """Return requests with a prompt of one token, which join two that decode, and fill the batch.

    The first step of such a request looks like a decode, but has no drafts.
    """
    running = Request(make_prompt(capabilities, seed, 3), 15, Params(logprobs=1), accept=(0, 1, 3))
    requests = [running, replace(running, params=TOP_ONE, accept=(2, 0, 0))]
    joining = [Params(logprobs=1)]
    if capabilities.may_sample(verifier):
        sampled = Params(temperature=1.0, logprobs=1)
        joining += [sampled, sampled, replace(sampled, temperature=1.5, top_p=0.9, min_p=0.01)]
        joining = [replace(p, seed=seed + n) if n else p for n, p in enumerate(joining)]
    for number, params in enumerate(joining):
        prompt = make_prompt(capabilities, seed + 1 + number, 1)
        requests.append(Request(prompt, 3, params, arrival=2 + number // 2))
    return (*requests, replace(requests[2], max_tokens=1, arrival=3))


def _joining_near_the_limit(
    capabilities: DecodingCapabilities, seed: int
) -> Iterator[DecodingScenario]:
    """Yield scenarios in which a request joins with one token to compute, near the model's length.

    The rest of its prompt is cached. After that token there is room for fewer than the drafts, for
    just the drafts, or for the drafts and the target's own token.
    """
    block, drafts = capabilities.block_size, 2
    prompt = make_prompt(capabilities, seed, block + 1)
    request = Request(prompt, drafts + 2, Params(logprobs=1))
    running = Request(prompt[:2], 8)
    requests = (replace(request, max_tokens=1), running, replace(request, arrival=3))
    for room in (drafts - 1, drafts, drafts + 1):
        limit = len(prompt) + room
        settings = Settings(
            drafts, async_scheduling=True, prefix_cache=True, block_size=block, max_len=limit
        )
        yield DecodingScenario(settings, requests)


def _preempted_near_the_limit(
    capabilities: DecodingCapabilities, seed: int, settings: Settings
) -> DecodingScenario:
    """Build a scenario whose requests end at the model's length, some of them after a preemption.

    All start in one block and need a second, which the pool does not have for all of them.
    """
    block = capabilities.block_size
    prompt = make_prompt(capabilities, seed, max(block - 2 * _DRAFTS, 1))
    room = block + _DRAFTS - len(prompt)
    greedy = Request(prompt, room + 2, Params(logprobs=1))
    requests = [replace(greedy, accept=(count, _DRAFTS)) for count in range(_DRAFTS)]
    requests += [replace(greedy, params=TOP_ONE, accept=(1, _DRAFTS)), greedy]
    optimised = settings.sampled_drafts == bool(settings.verifier)
    settings = replace(
        settings, preemption=True, max_len=len(prompt) + room, async_scheduling=optimised
    )
    return DecodingScenario(settings, tuple(requests))


def _resumed_in_two_chunks(
    capabilities: DecodingCapabilities, seed: int
) -> Iterator[DecodingScenario]:
    """Yield scenarios whose preempted requests are computed again in exactly two chunks.

    They are preempted as they outgrow their first block. Their last chunk then has room for drafts,
    and directly follows the step that resumed them, so it shows what they kept from before.
    """
    block = capabilities.block_size
    prompt = make_prompt(capabilities, seed, block // 2)
    request = Request(prompt, block // 2 + 2 * _DRAFTS, Params(logprobs=1))
    requests = (request, *(replace(request, accept=(count,)) for count in range(_DRAFTS + 1)))
    settings = Settings(_DRAFTS, preemption=True, chunk=3 * block // 4, block_size=block)
    for async_scheduling in (False, True):
        yield DecodingScenario(replace(settings, async_scheduling=async_scheduling), requests)


def _growing_and_shrinking_batches(
    capabilities: DecodingCapabilities, seed: int
) -> Iterator[DecodingScenario]:
    """Yield scenarios whose batch grows to four and shrinks again, while two requests decode.

    So the number of drafts falls to none and rises again. The second request has the drafter's
    own drafts, which show whether its cache was kept up in the steps without any.
    """
    params = Params(logprobs=1)
    scripted = Request(make_prompt(capabilities, seed, 3), 22, params, accept=(_DRAFTS, 1))
    requests = (
        scripted,
        Request(make_prompt(capabilities, seed + 1, 2), 26, params),
        replace(scripted, params=TOP_ONE, max_tokens=7, arrival=2),
        replace(scripted, max_tokens=2, arrival=4),
    )
    eager = Settings(_DRAFTS, block_size=capabilities.block_size, drafts_by_batch_size=True)
    yield DecodingScenario(eager, requests)
    yield DecodingScenario(replace(eager, async_scheduling=True, graph_padding=True), requests)


def _processed_logprobs_scenario(capabilities: DecodingCapabilities, seed: int) -> DecodingScenario:
    """Build a scenario whose logprobs show each penalty and cut-off, at each place in a round."""
    prompt = make_prompt(capabilities, seed, 3)
    penalised = Params(repetition_penalty=0.5, frequency_penalty=1.0, logprobs=2)
    requests = [
        Request(prompt, 11, params, accept=(_DRAFTS, 1))
        for params in (Params(logprobs=2), penalised, replace(TOP_ONE, logprobs=2))
    ]
    settings = Settings(_DRAFTS, block_size=capabilities.block_size, processed_logprobs=True)
    return DecodingScenario(settings, tuple(requests))
