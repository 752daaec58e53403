"""The metadata scenarios of a run: those that it always has, and those that Hypothesis draws."""

from dataclasses import replace
from itertools import product

from hypothesis import strategies as st

from mtpcheck._internal.scenarios import metadata as limits
from mtpcheck._internal.scenarios.capabilities import MetadataCapabilities
from mtpcheck._internal.scenarios.metadata import MetadataScenario, Span

_FEW_KINDS = 4


def planned_metadata(capabilities: MetadataCapabilities, strength: int) -> list[MetadataScenario]:
    """Each kind of group alone, and before and after each other kind. Of many kinds, only the
    strongest profile has every pair; the others pair each with the plainest, or itself too."""
    kinds, step = capabilities.kinds, (Span(20, 3), Span(0, 5))
    alone = [MetadataScenario((kind,), 0, (Span(0, 1),)) for kind in kinds]
    pairs = list(product(kinds, repeat=min(capabilities.max_groups, 2)))
    if len(kinds) > _FEW_KINDS and strength < 3:
        pairs = [pair for pair in pairs if len({*pair, kinds[0]}) <= 2]
        pairs = [pair for pair in pairs if strength > 1 or pair[-1] == kinds[0]]
    usual = alone + [MetadataScenario(pair, n % len(pair), step) for n, pair in enumerate(pairs)]
    return [replace(s, variant=v) for v in ("", *capabilities.variants) for s in usual]


@st.composite
def metadata_scenarios(draw: st.DrawFn, capabilities: MetadataCapabilities) -> MetadataScenario:
    kinds = st.sampled_from(capabilities.kinds)
    groups = draw(st.lists(kinds, min_size=1, max_size=capabilities.max_groups))
    spans = st.builds(Span, st.integers(0, limits.MOST_CONTEXT), st.integers(1, limits.MOST_QUERY))
    return MetadataScenario(
        groups=tuple(groups),
        drafter=draw(st.integers(0, len(groups) - 1)),
        requests=tuple(draw(st.lists(spans, min_size=1, max_size=limits.MOST_REQUESTS))),
        padding=draw(st.integers(0, limits.MOST_PADDING)),
        variant=draw(st.sampled_from(["", *others])) if (others := capabilities.variants) else "",
    )
