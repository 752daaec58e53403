"""The sampling scenarios of a run: those that it always has, and those that Hypothesis draws."""

from dataclasses import replace
from typing import Any

from hypothesis import strategies as st

from mtpcheck._internal.scenarios.capabilities import SamplingCapabilities
from mtpcheck._internal.scenarios.params import Bias, Params
from mtpcheck._internal.scenarios.sampling import SamplingScenario

_FEWEST_ROUNDS = 6
_RANDOM = Params(temperature=1.0)
_FIXED: tuple[dict[str, Any], ...] = (
    {"temperature": 0.6},
    {"temperature": 1.7},
    {"top_k": 3},
    {"top_k": 1},
    {"top_p": 0.7},
    {"min_p": 0.4},
    {"logit_bias": (Bias(2, 1.0), Bias(5, -1.0))},
)
# These depend on the tokens so far. In so small a vocabulary only the first few tokens tell.
_HISTORIC: tuple[dict[str, Any], ...] = (
    {"repetition_penalty": 3.0},
    {"presence_penalty": 2.0},
    {"frequency_penalty": 1.0},
    {"min_tokens": 3, "stop_token_ids": (3,)},
)


def _within_reach(
    capabilities: SamplingCapabilities, changes: tuple[dict[str, Any], ...]
) -> list[dict[str, Any]]:
    return [values for values in changes if values.keys().isdisjoint(capabilities.unsupported)]


def planned_sampling(
    capabilities: SamplingCapabilities, strength: int, seed: int
) -> list[SamplingScenario]:
    """One long run that sees a small bias, and each parameter alone and beside other requests."""
    model = seed % 2**32
    scenarios = [SamplingScenario((_RANDOM,), drafts=2, rounds=160, model=model)]
    for n, values in enumerate(_within_reach(capabilities, _FIXED)):
        params = replace(_RANDOM, **values)
        scenarios.append(SamplingScenario((params,), 1 + n % 3, 32, model + n))
    for n, values in enumerate(_within_reach(capabilities, _HISTORIC)):
        params = replace(_RANDOM, **values)
        scenarios.append(SamplingScenario((params,), 3, 6, model + n))
    mixed = (Params(), _RANDOM, replace(_RANDOM, top_k=4, top_p=0.8, min_p=0.1, temperature=1.4))
    if "min_p" in capabilities.unsupported:
        mixed = (*mixed[:2], replace(mixed[2], min_p=0.0))
    scenarios += [SamplingScenario(mixed, drafts, 24, model, contextual=True) for drafts in (1, 4)]
    for variant in capabilities.variants:
        some = scenarios[:1] + scenarios[1 : len(_FIXED + _HISTORIC) : 3 if strength < 3 else 1]
        shorter = [replace(s, rounds=min(s.rounds, 48)) for s in some if not s.variant]
        shorter.append(SamplingScenario(mixed, 3, 24, model, contextual=True))
        scenarios += [replace(s, variant=variant) for s in shorter]
    effort = capabilities.effort if strength < 3 else 1
    return [replace(s, rounds=max(round(s.rounds * effort), _FEWEST_ROUNDS)) for s in scenarios]


def sampling_scenarios(capabilities: SamplingCapabilities) -> st.SearchStrategy[SamplingScenario]:
    def combine(base: Params, changes: list[dict[str, Any]]) -> Params:
        return replace(base, **{name: value for c in changes for name, value in c.items()})

    changes = st.lists(st.sampled_from(_within_reach(capabilities, _FIXED + _HISTORIC)), max_size=4)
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
