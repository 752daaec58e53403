"""Shares a night's time among its engines, so that verdicts come before depth.

Every check of every engine ends the profile `quick` before any begins `ci`, and `ci` before any
begins `nightly`. Within a profile the engines take turns:

    quick     reference | vllm | fastdeploy
    ci        reference | vllm (cut short) | fastdeploy | vllm goes on
    nightly   reference | vllm (cut short) | fastdeploy (cut short), and the budget ends

Time that a turn does not need goes to the turns after it. What is left after the last turn goes to
the engines that were cut short.
"""

from collections.abc import Iterator, Sequence
from typing import Protocol, TypeVar

from mtpcheck._internal.commands.budget import Budget
from mtpcheck._internal.results.changes import PROFILE_DEPTH

#: With less time than this, another round of turns would only start and stop.
_SHORTEST_ROUND_SECONDS = 5.0


class Participant(Protocol):
    def work_left(self, profile: str) -> float:
        """Weigh the checks that have not ended this profile. It is 0 once they all have."""


ParticipantT = TypeVar("ParticipantT", bound=Participant)


def profiles_up_to(deepest: str) -> list[str]:
    return [name for name, depth in PROFILE_DEPTH.items() if depth <= PROFILE_DEPTH[deepest]]


def turns(
    participants: Sequence[ParticipantT], deepest: str, budget: Budget
) -> Iterator[tuple[ParticipantT, str, Budget]]:
    """Yield whose turn it is, the profile, and the turn's time. The caller takes each turn."""
    shortest_round = 0.0  # The first round is tried with any time at all.
    for profile in profiles_up_to(deepest):
        while waiting := [one for one in participants if one.work_left(profile)]:
            if budget.left <= shortest_round:
                return
            shortest_round = _SHORTEST_ROUND_SECONDS
            shares = budget.divide([one.work_left(profile) for one in waiting])
            for one, share in zip(waiting, shares, strict=True):
                yield one, profile, share
