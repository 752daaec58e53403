"""Chooses which knob to turn for a condition, and to which value."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from random import Random
from statistics import StatisticsError, correlation, linear_regression

from mtpcheck._internal.scenarios.protocols import Scenario
from mtpcheck._internal.search.patch.hints import Hint
from mtpcheck._internal.search.patch.knobs.knob import Change, Knob, words_of

#: How much likelier a knob is if it has one word of the condition that no other knob has.
_WEIGHT_OF_A_WORD = 30
#: The engine may count in other units than a knob does, such as blocks in place of tokens.
_SCALES = (1, 1, 1, 1, 0.5, 4, 16)
_STRONG_CORRELATION = 0.7


class Aim:
    """Starts from the words of one condition, and learns from the scenarios that evaluated it."""

    def __init__(self, hint: Hint, knobs: Sequence[Knob]) -> None:
        self.hint = hint
        words = {knob: words_of(knob.words) for knob in knobs}
        knobs_with = Counter(word for own in words.values() for word in own)
        self._weights = {}
        for knob, own in words.items():
            # The sums are sorted, as the order of a set of strings differs between processes.
            direct = sum(sorted(1 / knobs_with[word] for word in own & hint.words))
            indirect = sum(sorted(1 / knobs_with[word] for word in own & hint.other_words))
            self._weights[knob] = 1 + _WEIGHT_OF_A_WORD * (direct + indirect / 2)
        #: Whether some knob has a word of the condition itself.
        self.names_a_knob = not hint.words.isdisjoint(knobs_with)
        self._turned: Counter[Knob] = Counter()
        self.has_studied = False
        #: How much the distance grows when a knob grows by 1.
        self._slopes: dict[Knob, float] = {}

    def study(self, distances: Mapping[Scenario, float]) -> None:
        """Prefer the knobs whose values go with the distance in the scenarios so far."""
        self.has_studied, ys = True, list(distances.values())
        for knob in self._weights:
            xs = [knob.value_in(scenario) for scenario in distances]
            with suppress(StatisticsError):  # One of the two never varies.
                if (strength := abs(correlation(xs, ys))) >= _STRONG_CORRELATION:
                    self._weights[knob] += 4 * _WEIGHT_OF_A_WORD * strength**8
                    self._slopes[knob] = linear_regression(xs, ys).slope

    def choose(self, distance: float | None, random: Random) -> tuple[Knob, Change]:
        """`distance` is how far apart the numbers were that the condition compared."""
        [knob] = random.choices(list(self._weights), list(self._weights.values()))
        self._turned[knob] += 1
        step = 1 if isinstance(knob.high, int) else 0.05
        direction = self.hint.direction
        numbers = [n for n in self.hint.numbers if knob.low - step <= n <= knob.high + step]
        if distance is not None and knob in self._slopes and random.random() < 0.5:
            move = -(distance + step * self.hint.is_strict) / self._slopes[knob]
            return knob, lambda old: knob.nearest(old + move)
        # The condition's own number is the best guess at first, but need not be tried for ever.
        if numbers and random.random() < 2 / (1 + self._turned[knob]):
            beyond = direction * random.choice((0, 1, 1, 2)) or random.choice((0, 0, 0, 1, -1))
            value = random.choice(numbers) + (direction if self.hint.is_strict else beyond) * step
        elif distance is not None and random.random() < 0.7:
            sign = random.choice((1, 1, -1)) * (direction or 1)
            move = sign * (distance + step * self.hint.is_strict or step) * random.choice(_SCALES)
            return knob, lambda old: knob.nearest(old + move)
        else:
            value = knob.draw(random)
        return knob, lambda old: knob.nearest(value)

    def learn(self, knob: Knob, came_nearer: bool, had_an_effect: bool) -> None:
        if came_nearer:
            self._weights[knob] += _WEIGHT_OF_A_WORD / 3
        elif had_an_effect:
            self._weights[knob] += 2
        else:
            self._weights[knob] *= 0.6
