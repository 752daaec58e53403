"""A bug ends its scenario, and so hides any other that the scenario would show."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from mtpcheck._internal.search.laws import Featured


def clear_of(needs: Collection[frozenset[str]], failing: Iterable[Featured]) -> Iterator[Featured]:
    """Each failing scenario again, with a feature off for every bug whose needs it meets.

    Once those go that the most bugs need, and once those that the fewest do. So where ten bugs
    need drafts and one parameter each, it runs without drafts, and without those parameters.
    """
    shared = Counter(feature for needed in needs for feature in needed)
    for scenario in failing:
        met = sorted((n for n in needs if n and n <= scenario.features()), key=sorted)
        for pick in (max, min) if met else ():
            off: set[str] = set()
            for needed in met:
                if off.isdisjoint(needed):
                    off.add(pick(needed, key=lambda feature: (shared[feature], feature)))
            yield scenario.without(off)
