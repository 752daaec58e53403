"""Generates the scenarios of the `metadata` law."""

from dataclasses import replace
from itertools import product

from hypothesis import strategies as st

from mtpcheck._internal.scenarios import metadata as limits
from mtpcheck._internal.scenarios.capabilities import MetadataCapabilities
from mtpcheck._internal.scenarios.metadata import MetadataScenario, Span

#: An engine with up to this many kinds of attention gets every pair of them in every profile.
_MAX_KINDS_FOR_ALL_PAIRS = 4


def planned_metadata(capabilities: MetadataCapabilities, strength: int) -> list[MetadataScenario]:
    """Return scenarios with each kind of attention alone, and before and after each other kind.

    If the engine has many kinds, only strength 3 has every pair. Strength 1 builds each kind before
    the plainest kind. Strength 2 also builds it after the plainest kind, and pairs it with itself.
    """
    kinds, spans = capabilities.kinds, (Span(20, 3), Span(0, 5))
    alone = [MetadataScenario((kind,), 0, (Span(0, 1),)) for kind in kinds]
    pairs = list(product(kinds, repeat=min(capabilities.max_groups, 2)))
    if len(kinds) > _MAX_KINDS_FOR_ALL_PAIRS and strength < 3:
        pairs = [pair for pair in pairs if len({*pair, kinds[0]}) <= 2]
        pairs = [pair for pair in pairs if strength > 1 or pair[-1] == kinds[0]]
    usual = alone + [MetadataScenario(pair, n % len(pair), spans) for n, pair in enumerate(pairs)]
    return [
        replace(scenario, variant=variant)
        for variant in ("", *capabilities.variants)
        for scenario in usual
    ]


@st.composite
def metadata_scenarios(draw: st.DrawFn, capabilities: MetadataCapabilities) -> MetadataScenario:
    """Draw a step with random groups, requests and padding."""
    kinds, variants = st.sampled_from(capabilities.kinds), capabilities.variants
    groups = draw(st.lists(kinds, min_size=1, max_size=capabilities.max_groups))
    spans = st.builds(Span, st.integers(0, limits.MOST_CONTEXT), st.integers(1, limits.MOST_QUERY))
    return MetadataScenario(
        groups=tuple(groups),
        drafter=draw(st.integers(0, len(groups) - 1)),
        requests=tuple(draw(st.lists(spans, min_size=1, max_size=limits.MOST_REQUESTS))),
        padding=draw(st.integers(0, limits.MOST_PADDING)),
        variant=draw(st.sampled_from(["", *variants])) if variants else "",
    )
