"""Shrinks a failing scenario.

Hypothesis shrinks only what it has drawn itself, and takes hundreds of tries for each finding,
which is minutes on a real engine. A scenario lists its own simplifications, and needs tens.
"""

from collections.abc import Callable, Sequence

from mtpcheck._internal.scenarios.protocols import ScenarioT

_MAX_TRIES = 200


def shrink(
    scenario: ScenarioT,
    fails: Callable[[ScenarioT], bool],
    look_ahead: Callable[[Sequence[ScenarioT]], None],
) -> ScenarioT:
    """Take one failing simplification after another, until none of them fails.

    Before each try, `look_ahead` hears of that try and of those that follow if it does not fail.
    """
    tries, start = 0, 0
    while tries < _MAX_TRIES:
        candidates = list(dict.fromkeys(scenario.simpler()))
        # Go on from the place of the last success, as the candidates before it were just tried.
        order = [*range(start, len(candidates)), *range(min(start, len(candidates)))]
        for place, index in enumerate(order):
            tries += 1
            look_ahead([candidates[later] for later in order[place:]])
            if fails(candidates[index]):
                scenario, start = candidates[index], index
                break
        else:
            break
    return scenario
