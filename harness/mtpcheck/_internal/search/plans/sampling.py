"""Generates the scenarios of the `sampling` law."""

from dataclasses import replace
from typing import Any

from hypothesis import strategies as st

from mtpcheck._internal.scenarios.params import Bias, Params
from mtpcheck._internal.scenarios.sampling import HostileRow, SamplingScenario
from mtpcheck._internal.scenarios.sampling_capabilities import SamplingCapabilities

_MIN_ROUNDS = 6
_RANDOM = Params(temperature=1.0)
#: Parameters whose effect is the same at every position.
_STATELESS: tuple[dict[str, Any], ...] = (
    {"temperature": 0.6},
    {"temperature": 1.7},
    {"top_k": 3},
    {"top_k": 1},
    {"top_p": 0.7},
    {"min_p": 0.4},
    {"logit_bias": (Bias(2, 1.0), Bias(5, -1.0))},
)
#: Parameters whose effect depends on the tokens so far. In so small a vocabulary, only the first
#: few tokens of a request show a mistake in them.
_HISTORY_DEPENDENT: tuple[dict[str, Any], ...] = (
    {"repetition_penalty": 3.0},
    {"presence_penalty": 2.0},
    {"frequency_penalty": 1.0},
    {"min_tokens": 3, "stop_token_ids": (3,)},
)
#: A scenario for each pair of toy models but the close one. Their rounds are the same on every
#: engine, and `benchmarks/laws/sampling_power.py` shows what they detect.
_OTHER_PAIRS = (
    SamplingScenario((_RANDOM,), drafts=1, rounds=16, pair="rivals"),
    SamplingScenario((_RANDOM,), drafts=2, rounds=3, pair="far"),
    SamplingScenario((_RANDOM,), drafts=2, rounds=4, pair="disjoint"),
    SamplingScenario((Params(temperature=2.0),), drafts=1, rounds=5, pair="equal"),
)
#: At full strength, each of those pairs is also played with these.
_WITH_EVERY_PAIR: tuple[dict[str, Any], ...] = ({"temperature": 0.6}, {"top_k": 3}, {"top_p": 0.7})


def _supported(
    capabilities: SamplingCapabilities, changes: tuple[dict[str, Any], ...]
) -> list[dict[str, Any]]:
    return [values for values in changes if values.keys().isdisjoint(capabilities.unsupported)]


def planned_sampling(
    capabilities: SamplingCapabilities, strength: int, seed: int
) -> list[SamplingScenario]:
    """Return the scenarios that every run plays.

    The first is long enough to detect a small bias. Then come each parameter alone, and batches
    that mix requests with different parameters. Each variant of the engine repeats some of these.
    From strength 2 on, every variant also plays the other pairs of toy models, hostile rows, and a
    wide vocabulary.
    """
    model = seed % 2**32
    scenarios = [SamplingScenario((_RANDOM,), drafts=2, rounds=160, model=model)]
    for n, values in enumerate(_supported(capabilities, _STATELESS)):
        params = replace(_RANDOM, **values)
        scenarios.append(SamplingScenario((params,), 1 + n % 3, 32, model + n))
    for n, values in enumerate(_supported(capabilities, _HISTORY_DEPENDENT)):
        params = replace(_RANDOM, **values)
        scenarios.append(SamplingScenario((params,), 3, 6, model + n))
    mixed = (Params(), _RANDOM, replace(_RANDOM, top_k=4, top_p=0.8, min_p=0.1, temperature=1.4))
    if "min_p" in capabilities.unsupported:
        mixed = (*mixed[:2], replace(mixed[2], min_p=0.0))
    scenarios += [SamplingScenario(mixed, drafts, 24, model, contextual=True) for drafts in (1, 4)]
    for variant in capabilities.variants:
        subset = (
            scenarios[:1]
            + scenarios[1 : len(_STATELESS + _HISTORY_DEPENDENT) : 3 if strength < 3 else 1]
        )
        shorter = [
            replace(scenario, rounds=min(scenario.rounds, 48))
            for scenario in subset
            if not scenario.variant
        ]
        shorter.append(SamplingScenario(mixed, 3, 24, model, contextual=True))
        scenarios += [replace(scenario, variant=variant) for scenario in shorter]
    effort = capabilities.effort if strength < 3 else 1
    scenarios = [
        replace(scenario, rounds=max(round(scenario.rounds * effort), _MIN_ROUNDS))
        for scenario in scenarios
    ]
    if strength > 1:
        further = [*_with_other_pairs(capabilities, strength), *_with_hostile_rows(strength)]
        if capabilities.has_wide_vocabulary:
            further += _with_wide_vocabulary(strength)
        for variant in capabilities.all_variants:
            scenarios += [replace(scenario, model=model, variant=variant) for scenario in further]
    return scenarios


def _with_other_pairs(capabilities: SamplingCapabilities, strength: int) -> list[SamplingScenario]:
    scenarios = list(_OTHER_PAIRS)
    if strength > 2:
        changes = _supported(capabilities, _WITH_EVERY_PAIR)
        batch = tuple(replace(_RANDOM, **values) for values in changes)
        scenarios += [
            SamplingScenario(batch, 3, 32, contextual=True, pair=short.pair)
            for short in _OTHER_PAIRS
        ]
    return scenarios


def _with_hostile_rows(strength: int) -> list[SamplingScenario]:
    """Put each kind of hostile row at the prefill's token, and at each place of the next round."""
    drafts = 2
    places = tuple(range(drafts + 2))
    batches: list[tuple[Params, ...]] = [(Params(), _RANDOM)]
    if strength > 2:  # Engines have separate code for a batch that is all greedy, and for cut-offs.
        batches += [(Params(),), (replace(_RANDOM, top_k=3, top_p=0.9, frequency_penalty=1.0),)]
    return [
        SamplingScenario(batch, drafts, rounds=3, hostile=HostileRow(model, value, places))
        for batch in batches
        for model in ("target", "drafter")
        for value in ("NaN", "-inf")
    ]


def _with_wide_vocabulary(strength: int) -> list[SamplingScenario]:
    """These scenarios are slow and have few draws, so they show only gross mistakes."""
    batch = (Params(), _RANDOM)
    ordinary = SamplingScenario(
        batch, 2, _MIN_ROUNDS if strength < 3 else 24, contextual=True, wide=True
    )
    rows = [HostileRow("target", "NaN", after=(1, 3))]
    if strength > 2:
        rows += [HostileRow("target", "-inf", (1, 3)), HostileRow("drafter", "NaN", (1, 3))]
    return [ordinary, *(replace(ordinary, rounds=2, hostile=row) for row in rows)]


def sampling_scenarios(capabilities: SamplingCapabilities) -> st.SearchStrategy[SamplingScenario]:
    """Return a strategy for short scenarios that combine up to four changes of parameters."""

    def combine(base: Params, changes: list[dict[str, Any]]) -> Params:
        return replace(
            base, **{name: value for change in changes for name, value in change.items()}
        )

    changes = st.lists(
        st.sampled_from(_supported(capabilities, _STATELESS + _HISTORY_DEPENDENT)), max_size=4
    )
    params = st.builds(combine, st.sampled_from([_RANDOM, _RANDOM, Params()]), changes)
    return st.builds(
        SamplingScenario,
        params=st.lists(params, min_size=1, max_size=2).map(tuple),
        drafts=st.integers(1, 4),
        rounds=st.just(8),
        model=st.integers(0, 1000),
        contextual=st.booleans(),
        variant=st.sampled_from(["", *capabilities.variants]),
    )
