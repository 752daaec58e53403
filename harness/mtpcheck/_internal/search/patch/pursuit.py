"""Proposes scenarios for one goal, by changing those that have come nearest to it."""

import ast
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from random import Random
from typing import NamedTuple

from mtpcheck._internal.scenarios.protocols import FeatureScenario, Scenario
from mtpcheck._internal.search.judge import Lines
from mtpcheck._internal.search.patch.aim import Aim
from mtpcheck._internal.search.patch.goals import Approach, Condition, Goal
from mtpcheck._internal.search.patch.hints import hint_of
from mtpcheck._internal.search.patch.knobs.knob import Change, Knob

#: A goal is given up after so many scenarios in a row that came no nearer. The long wait is for a
#: line whose guard compares numbers or names a knob.
_LONG_PATIENCE, _SHORT_PATIENCE = 40, 8
#: A goal that no more scenarios than this have met gets a few variations of them.
_RARELY = 2
_VARIATIONS_IF_RARE, _VARIATIONS_IF_STEERED = 4, 8
#: For how many of the conditions ahead one proposal may turn a knob.
_MOST_CONDITIONS = 3
_MOST_STUDIED = 60


class _Turn(NamedTuple):
    condition: Condition
    knob: Knob
    change: Change


class Pursuit:
    """What is known so far of the way to one goal."""

    def __init__(self, goal: Goal, knobs: Sequence[Knob], lines: Mapping[Scenario, Lines]) -> None:
        self._goal, self._knobs, self._lines = goal, knobs, lines
        #: How many scenarios were proposed, in all and since one last came nearer.
        self._tries = self._fruitless = 0
        self._seen = 0
        self._meeting: list[Scenario] = []
        #: The scenarios that came near before one met the goal, and the nearest of them.
        self._approaches: dict[Scenario, Approach] = {}
        self._nearest: list[Scenario] = []
        self._aims: dict[Condition, Aim] = {}
        #: Each proposal's parent, and the turn for the condition that stopped the parent.
        self._origins: dict[Scenario, tuple[Scenario, _Turn]] = {}
        self._helpful: list[_Turn] = []
        self._variations, self._tried_plain = _VARIATIONS_IF_RARE, False

    @property
    def rare_scenario(self) -> Scenario | None:
        """The first scenario that met the goal, if that deserves variations."""
        # A line that runs at its first chance may fill a cache, and so run once in each worker.
        # Its count then depends on the number of jobs, so it does not count as rare.
        if not (self._meeting and self._nearest):
            return None
        is_rare = len(self._meeting) <= _RARELY or self._variations == _VARIATIONS_IF_STEERED
        return self._meeting[0] if is_rare else None

    def update(self) -> None:
        """Take in the scenarios that have been judged since the last call."""
        for scenario, lines in islice(self._lines.items(), self._seen, None):
            if self._goal.is_met(lines):
                if self._seen and not self._meeting:
                    self._fruitless, self._variations = 0, _VARIATIONS_IF_STEERED
                self._meeting.append(scenario)
            elif not self._meeting:
                self._take_in(scenario, self._goal.approach(lines))
        self._seen = len(self._lines)

    def rank(self) -> tuple[bool, int] | None:
        """The goal of the lowest rank gets the next scenarios. One without a rank gets no more."""
        if not self._nearest:
            return None
        if self._meeting:
            gets_more = self.rare_scenario and self._fruitless < self._variations
            # Its first variations go before the goals that have had several scenarios in vain.
            is_urgent = self._variations == _VARIATIONS_IF_STEERED and not self._fruitless
            return (not is_urgent, self._fruitless) if gets_more else None
        is_line, is_promising = self._goal.condition is None, self._is_promising()
        if is_line and is_promising:
            return (False, self._tries) if self._fruitless < _LONG_PATIENCE else None
        if (is_line or is_promising) and self._fruitless < _SHORT_PATIENCE:
            return False, self._tries + _SHORT_PATIENCE
        return None

    def propose(self, random: Random) -> Scenario:
        """Return a changed copy of a near scenario. It may be one that was played already."""
        if self._meeting:
            return self._variation(random.choice(self._meeting), random)
        if self._helpful and random.random() < 0.25:
            # Another scenario may have what the remaining conditions need.
            scenario = random.choice(list(self._approaches))
            for turn in random.sample(self._helpful, min(len(self._helpful), _MOST_CONDITIONS)):
                scenario = _turned(scenario, turn.knob, turn.change, random)
            return scenario
        # The nearest scenarios may be a dead end, where one condition holds at another's expense.
        starts_afresh = self._fruitless >= _SHORT_PATIENCE and random.random() < 0.4
        parent = scenario = random.choice(
            list(self._approaches) if starts_afresh else self._nearest
        )
        turns: list[_Turn] = []
        for condition in self._approaches[parent].ahead[:_MOST_CONDITIONS]:
            if not turns or random.random() < 0.4:
                turns.append(self._turn_for(condition, parent, random))
        for turn in reversed(turns):
            scenario = _turned(scenario, turn.knob, turn.change, random)
        if not turns:
            return self._turn_any(scenario, random)
        self._origins.setdefault(scenario, (parent, turns[0]))
        return scenario

    def count(self, proposals: int) -> None:
        self._tries += proposals
        self._fruitless += proposals

    def _take_in(self, scenario: Scenario, approach: Approach) -> None:
        best = self._approaches[self._nearest[0]].nearness if self._nearest else ()
        if scenario in self._origins:
            parent, turn = self._origins[scenario]
            before, after = (turn.condition.distance(self._lines[s]) for s in (parent, scenario))
            came_nearer = approach.nearness > self._approaches[parent].nearness
            had_an_effect = after is not None and after != before
            self._aim(turn.condition).learn(turn.knob, came_nearer, had_an_effect)
            if came_nearer and approach.nearness >= best:
                self._helpful.append(turn)
        if not approach.nearness:
            return
        self._approaches[scenario] = approach
        if approach.nearness > best:
            self._nearest, self._fruitless = [scenario], 0
        elif approach.nearness == best:
            self._nearest.append(scenario)

    def _is_promising(self) -> bool:
        """Whether the condition that stops scenarios compares numbers, or names a knob."""
        lines, ahead = self._lines[self._nearest[0]], self._approaches[self._nearest[0]].ahead
        if not ahead:
            return False
        condition = self._goal.condition or ahead[0]
        if condition.distance(lines) is not None:
            return True
        aim = self._aim(condition)
        if self._goal.condition and not condition._replace(wanted=not condition.wanted).held(lines):
            # A comparison of tensors has no recorded outcome, but its numbers are worth a try.
            is_comparison = isinstance(condition.test, ast.Compare) and condition.wanted
            return is_comparison and any(aim.hint.numbers) and aim.names_a_knob
        return aim.names_a_knob

    def _turn_for(self, condition: Condition, parent: Scenario, random: Random) -> _Turn:
        aim, distance = self._aim(condition), condition.distance(self._lines[parent])
        if distance is not None and not aim.has_studied:
            latest = list(self._approaches)[-_MOST_STUDIED:]
            distances = {scenario: condition.distance(self._lines[scenario]) for scenario in latest}
            aim.study({scenario: d for scenario, d in distances.items() if d is not None})
        return _Turn(condition, *aim.choose(distance, random))

    def _aim(self, condition: Condition) -> Aim:
        if condition not in self._aims:
            self._aims[condition] = Aim(hint_of(*condition), self._knobs)
        return self._aims[condition]

    def _variation(self, scenario: Scenario, random: Random) -> Scenario:
        """Turn a knob, or drop features: scripted drafts, for one, hide what the drafter does."""
        if isinstance(scenario, FeatureScenario):
            features = sorted(scenario.features() - {"drafts", "poison"})
            if not self._tried_plain:
                self._tried_plain = True
                return scenario.without(features)
            if random.random() < 0.3:
                return scenario.without([name for name in features if random.random() < 0.5])
        return self._turn_any(scenario, random)

    def _turn_any(self, scenario: Scenario, random: Random) -> Scenario:
        [knob] = random.choices(self._knobs, [knob.weight for knob in self._knobs])
        value = knob.draw(random)
        return _turned(scenario, knob, lambda old: value, random)


def _turned(scenario: Scenario, knob: Knob, change: Change, random: Random) -> Scenario:
    with suppress(ValueError):
        scenario = knob.turn(scenario, change, random)
    return scenario
