"""Looks for bugs that other bugs mask. A bug ends its scenario, and so hides any later one."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from mtpcheck._internal.scenarios.protocols import FeatureScenario

MAX_UNMASKING_SCENARIOS = 100


def without_known_bugs(
    bugs: Collection[frozenset[str]], failing: Iterable[FeatureScenario]
) -> Iterator[FeatureScenario]:
    """Yield each failing scenario again, with one feature off for every bug that it could show.

    Each of `bugs` is the set of features that one bug needs. A scenario is yielded twice: without
    the features that the most bugs need, and without those that the fewest need. So if ten bugs
    each need drafts and one parameter, it runs once without drafts, and once without the ten.
    An eleventh that needs drafts alone stays in the second run, or that too would have no drafts.
    """
    bugs_needing = Counter(feature for needed in bugs for feature in needed)
    for scenario in failing:
        possible = sorted((bug for bug in bugs if bug and bug <= scenario.features()), key=sorted)
        if not possible:
            continue
        avoidable = [bug for bug in possible if len(bug) > 1 or bugs_needing[min(bug)] == 1]
        for pick, avoided in ((max, possible), (min, avoidable)):
            off: set[str] = set()
            for needed in avoided:
                if off.isdisjoint(needed):
                    off.add(pick(needed, key=lambda feature: (bugs_needing[feature], feature)))
            yield scenario.without(off)
