"""Steers a law's search towards the changed lines that its scenarios have not run."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from random import Random

from mtpcheck._internal.install.worker_process import RefusedError
from mtpcheck._internal.scenarios.capabilities import Capabilities
from mtpcheck._internal.scenarios.protocols import Scenario
from mtpcheck._internal.scenarios.sampling import MOST_SAMPLING_CASES
from mtpcheck._internal.search.judge import Lines
from mtpcheck._internal.search.patch.changes import Patch
from mtpcheck._internal.search.patch.goals import goals_of
from mtpcheck._internal.search.patch.knobs.batch import batch_knobs
from mtpcheck._internal.search.patch.knobs.decoding import decoding_knobs
from mtpcheck._internal.search.patch.knobs.knob import Knob
from mtpcheck._internal.search.patch.knobs.metadata import metadata_knobs
from mtpcheck._internal.search.patch.knobs.sampling import sampling_knobs
from mtpcheck._internal.search.patch.pursuit import Pursuit
from mtpcheck._internal.search.patch.routes import Sources
from mtpcheck._internal.search.search import StopSearch

#: The most scenarios that steering adds, by law and by profile, before an engine's `effort`.
STEERED_EXAMPLES = {
    "batch": {"quick": 24, "ci": 60, "nightly": 600},
    "metadata": {"quick": 12, "ci": 30, "nightly": 300},
    "decoding": {"quick": 32, "ci": 80, "nightly": 600},
    "sampling": {"quick": 6, "ci": 16, "nightly": 16},
}
#: So many scenarios are proposed together, whatever the number of jobs.
_ROUND = 2
_PROPOSALS_FOR_A_NEW_ONE = 20


def steer(
    patch: Patch,
    law: str,
    capabilities: Capabilities,
    lines: Mapping[Scenario, Lines],
    reached: Mapping[str, Collection[int]],
    play: Callable[[Sequence[Scenario]], None],
    seed: int,
    profile: str,
) -> None:
    """Play more scenarios, until the changed lines that this law comes near have run.

    `play` judges scenarios and adds them to `lines`. Of `reached`, only the names of the files are
    read: its lines come from other laws too, and so depend on which law was faster.
    """
    knobs, effort = knobs_and_effort(law, capabilities)
    left = math.ceil(STEERED_EXAMPLES[law][profile] * effort)
    if law == "sampling":  # Its rate of false alarms holds only up to this many scenarios.
        left = min(left, MOST_SAMPLING_CASES - len(lines))
    random, tried = Random(seed), set(lines)
    pursuits = [Pursuit(goal, knobs, lines) for goal in goals_of(patch, Sources(reached))]
    while left > 0:
        for pursuit in pursuits:
            pursuit.update()
        # Goals that one scenario was the first to meet share its variations.
        distinct: dict[object, Pursuit] = {}
        for pursuit in pursuits:
            distinct.setdefault(pursuit.rare_scenario or pursuit, pursuit)
        ranks = {pursuit: rank for pursuit in distinct.values() if (rank := pursuit.rank())}
        if not ranks:
            return
        pursuit = min(ranks, key=lambda p: ranks[p])
        scenarios = []
        for _ in range(min(_ROUND, left)):
            proposals = (pursuit.propose(random) for _ in range(_PROPOSALS_FOR_A_NEW_ONE))
            if new := next((scenario for scenario in proposals if scenario not in tried), None):
                tried.add(new)
                scenarios.append(new)
        pursuit.count(_ROUND)
        left -= len(scenarios)
        _play_unless_refused(play, scenarios)


def knobs_and_effort(law: str, capabilities: Capabilities) -> tuple[list[Knob], float]:
    """Return the law's knobs, and the share of a profile's scenarios that there is time for."""
    if law == "batch":
        return batch_knobs(capabilities.batch), 1.0
    if law == "metadata":
        return metadata_knobs(capabilities.metadata), 1.0
    if law == "sampling":
        return sampling_knobs(capabilities.sampling), capabilities.sampling.effort
    return decoding_knobs(capabilities.decoding), capabilities.decoding.effort


def _play_unless_refused(
    play: Callable[[Sequence[Scenario]], None], scenarios: Sequence[Scenario]
) -> None:
    """An engine may refuse a value that no plan uses. That is no reason to stop the law."""
    try:
        play(scenarios)
    except StopSearch as stop:
        if not isinstance(stop.__cause__, RefusedError):
            raise
