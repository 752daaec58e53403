"""Proposes scenarios for one goal, by changing those that have come nearest to it."""

import ast
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from random import Random

from mtpcheck._internal.scenarios.protocols import Scenario
from mtpcheck._internal.search.judge import Lines
from mtpcheck._internal.search.patch.goals import Approach, Condition, Goal
from mtpcheck._internal.search.patch.hints import Hint, hint_of
from mtpcheck._internal.search.patch.knobs.knob import Change, Knob, words_of

_MOST_PARENTS = 3
#: A goal that no more scenarios than this have met gets a few variations of them.
_RARELY = 2
#: After how many scenarios that came no nearer a goal is given up.
_PATIENCE_FOR_LINE, _PATIENCE_FOR_OUTCOME, _VARIATIONS = 24, 8, 4


class Pursuit:
    """What is known so far of the way to one goal."""

    def __init__(self, goal: Goal, knobs: Sequence[Knob], lines: Mapping[Scenario, Lines]) -> None:
        self.goal, self._knobs, self._lines = goal, knobs, lines
        #: How many scenarios were proposed, in all and since one last came nearer.
        self.tries = self._fruitless = 0
        self._approaches: dict[Scenario, Approach] = {}
        self._meeting: list[Scenario] = []
        self._seen: set[Scenario] = set()
        self._nearest: tuple[float, ...] = ()
        self._hints: dict[Condition, Hint] = {}
        self._turned: Counter[tuple[Condition, Knob]] = Counter()

    @property
    def is_met(self) -> bool:
        return bool(self._meeting)

    def update(self) -> None:
        """Take in the scenarios that have been judged since the last call."""
        for scenario, lines in self._lines.items():
            if scenario in self._seen or len(self._meeting) > _RARELY:
                continue
            self._seen.add(scenario)
            if self.goal.is_met(lines):
                self._fruitless = self._fruitless if self._meeting else 0
                self._meeting.append(scenario)
            elif not self._meeting and (approach := self.goal.approach(lines)).nearness:
                self._approaches[scenario] = approach
                if approach.nearness > self._nearest:
                    self._nearest, self._fruitless = approach.nearness, 0

    def is_worth_more(self) -> bool:
        # A line that runs at the first chance may fill a cache, and so run once in each worker.
        # Its count then depends on the number of jobs, so it gets no variations.
        if not self._approaches:
            return False
        if self._meeting:
            return len(self._meeting) <= _RARELY and self._fruitless < _VARIATIONS
        if condition := self.goal.condition:
            return self._fruitless < _PATIENCE_FOR_OUTCOME and self._is_promising(condition)
        return self._fruitless < _PATIENCE_FOR_LINE

    def propose(self, random: Random) -> Scenario:
        """Return a changed copy of a near scenario. It may be one that was played already."""
        if self._meeting:
            scenario = random.choice(self._meeting)
            simpler = list(scenario.simpler())
            if simpler and random.random() < 0.3:
                return random.choice(simpler)
            return self._turn(scenario, random.choice(self._knobs), None, random)
        by_size = sorted(self._approaches, key=lambda scenario: scenario.size())
        nearest = sorted(by_size, key=lambda s: self._approaches[s].nearness, reverse=True)
        parent = scenario = random.choice([nearest[0], random.choice(nearest[:_MOST_PARENTS])])
        for number, condition in enumerate(self._approaches[parent].ahead[:3]):
            if number == 0 or random.random() < 0.5:
                weights = [self._weight(knob, condition) for knob in self._knobs]
                [knob] = random.choices(self._knobs, weights)
                self._turned[condition, knob] += 1
                change = self._change(knob, condition, self._lines[parent], random)
                scenario = self._turn(scenario, knob, change, random)
        if scenario == parent or random.random() < 0.2:
            scenario = self._turn(scenario, random.choice(self._knobs), None, random)
        return scenario

    def count(self, scenarios: int) -> None:
        """Record that so many proposals were played."""
        self.tries += scenarios
        self._fruitless += scenarios

    def _hint(self, condition: Condition) -> Hint:
        if condition not in self._hints:
            self._hints[condition] = hint_of(condition.source, condition.test)
        return self._hints[condition]

    def _is_promising(self, condition: Condition) -> bool:
        """Whether the condition compares numbers, or has a word in common with a knob."""
        seen = [self._lines[scenario] for scenario in self._approaches]
        if any(condition.distance(lines) is not None for lines in seen):
            return True
        hint, opposite = self._hint(condition), condition._replace(wanted=not condition.wanted)
        # The outcome of a comparison of tensors is not recorded, but its numbers are worth a try.
        is_untold = isinstance(condition.test, ast.Compare) and hint.numbers and condition.wanted
        if not (is_untold or any(map(opposite.held, seen))):
            return False
        return any(words_of(knob.words) & hint.words for knob in self._knobs)

    def _weight(self, knob: Knob, condition: Condition) -> float:
        hint, words = self._hint(condition), words_of(knob.words)
        shared = len(words & hint.words) + len(words & hint.other_words) / 2
        return (1 + 12 * shared**2) / (1 + self._turned[condition, knob])

    def _change(self, knob: Knob, condition: Condition, lines: Lines, random: Random) -> Change:
        """Use a number of the condition or its neighbour, or move by the distance that is left."""
        numbers = [n for n in self._hint(condition).numbers if knob.low - 1 <= n <= knob.high + 1]
        step = 1 if isinstance(knob.high, int) else 0.05
        distance = condition.distance(lines)
        if distance is not None and (not numbers or random.random() < 0.4):
            move = random.choice((1, 1, -1)) * (distance + random.choice((0, step)) or step)
            return lambda old: knob.nearest(old + move)
        value = knob.draw(random)
        if numbers and random.random() < 0.9:
            value = random.choice(numbers) + random.choice((0, 0, step, -step))
        return lambda old: knob.nearest(value)

    @staticmethod
    def _turn(scenario: Scenario, knob: Knob, change: Change | None, random: Random) -> Scenario:
        value = knob.draw(random)
        with suppress(ValueError):
            scenario = knob.turn(scenario, change or (lambda old: value), random)
        return scenario
