"""Plans and draws `decoding` scenarios whose requests have options, such as a grammar.

An option takes effect at one index of the output. Copies of a request accept other numbers of
drafts in their first round, which moves that index to each place of the second:

    output index   0   1 2 3 4   5 6 7 8       (* is where the option takes effect)
    3 accepted     p   d d d b   * d d b       p: from the prefill
    2 accepted     p   d d b d   * d b         d: an accepted draft
    1 accepted     p   d b d d   * b           b: the target's own token
    0 accepted     p   b d d d   *

The copies share their runs alone, which are most of a scenario's cost.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from hypothesis import strategies as st

from mtpcheck._internal.scenarios.batch import NAMES
from mtpcheck._internal.scenarios.capabilities import DecodingCapabilities
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings
from mtpcheck._internal.scenarios.params import Params, changed
from mtpcheck._internal.scenarios.request_options import RequestOptions
from mtpcheck._internal.search.plans.prompts import make_prompt
from mtpcheck._internal.search.plans.schedule_edges import TOP_ONE

_DRAFTS, _AT, _LENGTH = 3, 5, 15
#: Each of these is played in batches of its own, as engines skip work that no request needs.
_CONSTRAINTS = (
    RequestOptions(banned_word=_AT),
    RequestOptions(banned_phrase=_AT),
    RequestOptions(allowed_tokens=_AT),
    RequestOptions(grammar=_AT),
    RequestOptions(thinking_budget=_AT),
    RequestOptions(reasoning_end=_AT, thinking_budget=_AT + 1),  # The budget must not apply.
    RequestOptions(reasoning_end=_AT, grammar=0),
    RequestOptions(thinking_budget=_AT, grammar=0),
    RequestOptions(thinking_budget=2, reply_limit=_AT),
    RequestOptions(reasoning_end=_AT, reply_limit=1),
)
#: Two such requests grow until one is preempted, during its reasoning or after it.
_OUTLASTING_A_PREEMPTION = (
    RequestOptions(thinking_budget=26),
    RequestOptions(thinking_budget=2, reply_limit=23),
)
_FORMATS: tuple[Any, ...] = ("regex", "ebnf", "structural_tag")
_INDICES = (
    "banned_word", "banned_phrase", "allowed_tokens", "grammar", "thinking_budget",
    "reasoning_end", "reply_limit", "stop_string",
)  # fmt: skip


def option_scenarios(capabilities: DecodingCapabilities, seed: int) -> Iterator[DecodingScenario]:
    """Yield scenarios for the options that the engine has."""

    def has(options: RequestOptions) -> bool:
        return changed(options).keys() <= set(capabilities.options)

    plain = Settings(_DRAFTS, block_size=capabilities.block_size, max_seqs=len(NAMES))
    other = replace(
        plain, async_scheduling=True, **_other_ways(capabilities, "sampled_drafts", "verifier")
    )
    request = Request(make_prompt(capabilities, seed, 3), _LENGTH)
    constraints = list(filter(has, _CONSTRAINTS))
    for options in constraints:
        requests = _constrained_requests(request, options)
        parsing = _other_ways(capabilities, "reasoning_parser") if options.reasons else {}
        yield DecodingScenario(plain, requests)
        yield DecodingScenario(replace(other, **parsing), requests)
    if has(options := RequestOptions(grammar=_AT)):
        requests = _constrained_requests(request, options)
        for backend in capabilities.variants.get("grammar_backend", ()):
            settings = replace(plain, grammar_backend=backend, async_scheduling=True)
            yield DecodingScenario(settings, requests)
    for group in (_stop_string_requests, _repeating_requests, _logprob_requests):
        if requests := tuple(r for r in group(request) if has(r.options)):
            yield from (DecodingScenario(settings, requests) for settings in (plain, other))
    if "prompt_logprobs" in capabilities.options:
        # The last token of a prompt looks like a decode if nothing else is left to compute.
        scored = Request(
            request.prompt[:1], 1, arrival=1, options=RequestOptions(prompt_logprobs=0)
        )
        yield DecodingScenario(Settings(1), (replace(request, max_tokens=3), scored))
    for options in filter(has, _OUTLASTING_A_PREEMPTION):
        growing = (replace(request, max_tokens=30, options=options, accept=(2, 1)),) * 2
        yield DecodingScenario(Settings(2, preemption=True, block_size=plain.block_size), growing)
    if constraints:
        yield from _crowded_scenarios(capabilities, seed, constraints)
    if capabilities.seed_fixes_tokens and constraints:
        yield _sampled_scenario(capabilities, seed)


def _other_ways(capabilities: DecodingCapabilities, *names: str) -> dict[str, Any]:
    """Return another value than the default for each of these variants that the engine has."""
    variants = capabilities.variants
    return {name: variants[name][0] for name in names if variants.get(name)}


def _at_each_place(request: Request) -> list[Request]:
    """Return copies in which output `_AT` is each draft of a round in turn, and then the last."""
    counts = range(_DRAFTS, -1, -1)
    return [replace(request, accept=(count, *[_DRAFTS] * _LENGTH)[:5]) for count in counts]


def _constrained_requests(plain: Request, options: RequestOptions) -> tuple[Request, ...]:
    """Return requests whose drafts obey the constraint, and requests whose drafts do not.

    The first and the last have no constraint. The last takes over the row of one that had.
    """
    obeying = _at_each_place(replace(plain, options=options, params=Params(logprobs=1)))
    tempting = _at_each_place(replace(plain, options=replace(options, forbidden_draft=True)))
    requests = [*obeying, *tempting, *(replace(r, params=TOP_ONE) for r in tempting[::2])]
    if options.grammar is not None:
        requests = [
            replace(r, options=replace(r.options, grammar_format=_FORMATS[n % len(_FORMATS)]))
            for n, r in enumerate(requests)
        ]
    plain = replace(plain, accept=(_DRAFTS,))
    return (plain, *requests, replace(plain, arrival=8))


def _stop_string_requests(plain: Request) -> list[Request]:
    stopped = replace(plain, params=Params(logprobs=1), options=RequestOptions(stop_string=_AT))
    requests = _at_each_place(stopped)
    for number, request in enumerate(_at_each_place(stopped)):
        options = replace(request.options, stream=1 + number // 2, include_stop=bool(number % 2))
        requests.append(replace(request, options=options))
    first = requests[0]  # Its stop string ends in the first token of a round.
    return [
        *requests,
        replace(first, params=Params(min_tokens=_AT + 1)),  # Only the next stop string counts.
        replace(first, max_tokens=_AT + 2),
        replace(first, stop="token", stop_at=_AT + 2),
        replace(first, stop="token", stop_at=_AT + 1, options=RequestOptions(stream=1)),
    ]


def _repeating_requests(plain: Request) -> list[Request]:
    params = Params(repetition_penalty=0.1, frequency_penalty=-2.0, presence_penalty=-2.0)
    return _at_each_place(replace(plain, params=params, options=RequestOptions(repetition_limit=5)))


def _logprob_requests(plain: Request) -> list[Request]:
    """Return requests for further logprobs. Some prompts are scored while other requests decode."""
    request = replace(plain, params=Params(logprobs=2), accept=(_DRAFTS, 1))
    scored = replace(request, options=RequestOptions(prompt_logprobs=2))
    return [
        replace(request, options=RequestOptions(stream=1)),
        replace(request, options=RequestOptions(token_logprobs=True)),
        replace(request, options=RequestOptions(token_logprobs=True, stream=3), accept=(0, 2)),
        scored,
        replace(scored, options=RequestOptions(prompt_logprobs=1, stream=1), arrival=2),
    ]


def _crowded_scenarios(
    capabilities: DecodingCapabilities, seed: int, constraints: list[RequestOptions]
) -> Iterator[DecodingScenario]:
    """Yield scenarios with another option in each row, where rows move and are preempted.

    The engine must then rebuild what it knows of a request's phrases, grammar and reasoning.
    """
    block = capabilities.block_size
    request = Request(make_prompt(capabilities, seed + 1, max(block - 7, 2)), _LENGTH)
    # All reason alike, so a budget must be spent before they reach the marker that ends reasoning.
    sooner = [
        replace(o, thinking_budget=_AT - 2) if o.thinking_budget == _AT else o for o in constraints
    ]
    requests = [
        replace(request, options=options, accept=(number % 3, 2))
        for number, options in enumerate(sooner)
    ]
    requests[-1] = replace(requests[-1], accept=())  # This one has the drafter's own drafts.
    scored = RequestOptions(prompt_logprobs=1, stop_string=_AT + 2, stream=1)
    requests.append(replace(request, options=scored, accept=(1,)))
    settings = Settings(2, preemption=True, reorder=True, block_size=block, poison=True)
    yield DecodingScenario(settings, tuple(requests))
    optimised = {"async_scheduling": True, "graph_padding": True, "prefix_cache": True}
    yield DecodingScenario(replace(settings, chunk=4, **optimised), tuple(reversed(requests)))  # type: ignore[arg-type]


def _sampled_scenario(capabilities: DecodingCapabilities, seed: int) -> DecodingScenario:
    """Build a scenario of seeded requests, one with several samples that share a cached prompt."""
    block, params = capabilities.block_size, Params(temperature=1.0, top_k=4, seed=seed, logprobs=1)
    short, long = (make_prompt(capabilities, seed, length) for length in (3, 2 * block + 1))
    requests = (
        Request(long, 7, params, options=RequestOptions(samples=3, stop_string=3, stream=1)),
        Request(short, 7, params, options=RequestOptions(banned_word=2, banned_phrase=4)),
        Request(short, 7, params, options=RequestOptions(grammar=3)),
        Request(short, 7, params, options=RequestOptions(thinking_budget=3), arrival=1),
    )
    settings = Settings(2, prefix_cache=True, block_size=block, sampled_drafts=True)
    return DecodingScenario(settings, requests)


@st.composite
def with_drawn_options(
    draw: st.DrawFn, capabilities: DecodingCapabilities, scenario: DecodingScenario
) -> DecodingScenario:
    """Give a drawn scenario some of the engine's variants, and its requests some options."""
    variants = {
        name: draw(st.sampled_from([getattr(scenario.settings, name), *values]))
        for name, values in capabilities.variants.items()
    }
    samples = any(request.params.temperature for request in scenario.requests)
    if samples and not capabilities.may_sample(variants.get("verifier", "")):
        variants["verifier"] = ""
    values: dict[str, st.SearchStrategy[Any]] = {
        **dict.fromkeys(_INDICES, st.integers(0, 8)),
        **dict.fromkeys(("include_stop", "token_logprobs", "forbidden_draft"), st.just(True)),
        **dict.fromkeys(("samples", "repetition_limit"), st.integers(2, 3)),
        **dict.fromkeys(("stream", "prompt_logprobs"), st.integers(1, 3)),
        "grammar_format": st.sampled_from(_FORMATS),
    }
    names = st.lists(st.sampled_from(capabilities.options), max_size=3, unique=True)
    requests = []
    for request in scenario.requests:
        chosen = {name: draw(values[name]) for name in draw(names)} if capabilities.options else {}
        requests.append(replace(request, options=RequestOptions(**chosen)))
    return DecodingScenario(replace(scenario.settings, **variants), tuple(requests))
