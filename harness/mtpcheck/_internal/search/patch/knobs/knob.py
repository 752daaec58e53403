"""A knob is one number of a scenario that steering can change, such as the number of drafts."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from random import Random
from typing import Any

#: Given a knob's present value, it returns the new one.
Change = Callable[[Any], Any]


class _FirstChoices(Random):
    """Always takes the first of several choices, with which a knob visits every request."""

    def choice(self, choices: Any) -> Any:
        return choices[0]


@dataclass(frozen=True, eq=False)
class Knob:
    #: The words that engines commonly use in names for what the knob changes.
    words: str
    #: The least and the greatest value. The knob takes whole numbers if these are whole numbers.
    low: float
    high: float
    #: Returns the changed scenario. It may raise ValueError if that would not be valid.
    turn: Callable[[Any, Change, Random], Any]
    #: How often it is turned for the sake of variety, relative to the other knobs.
    weight: int = 1
    _values: dict[Any, float] = field(default_factory=dict, init=False, repr=False)

    def value_in(self, scenario: Any) -> float:
        """Return the knob's present value, or the greatest one if each request has its own."""
        if scenario not in self._values:
            seen: list[float] = []

            def keep(value: float) -> float:
                seen.append(value)
                return value

            with suppress(ValueError):
                self.turn(scenario, keep, _FirstChoices(0))
            self._values[scenario] = max(seen, default=0)
        return self._values[scenario]

    def nearest(self, value: float) -> float:
        """Return the valid value that is nearest to this one."""
        value = min(max(value, self.low), self.high)
        return round(value) if isinstance(self.high, int) else round(float(value), 4)

    def draw(self, random: Random) -> float:
        """Draw a value. Small whole numbers are likelier, as they make scenarios quick."""
        if random.random() < 0.2:  # The least value often switches a feature off.
            return self.low
        if not isinstance(self.high, int):
            return round(random.uniform(self.low, self.high), 2)
        high = random.choice([self.high, min(self.high, int(self.low) + 15)])
        return random.randint(int(self.low), high)


def words_of(text: str) -> frozenset[str]:
    """Split names into words in the singular, so that `numDrafts` and `draft_ids` share one."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", text)
    return frozenset(word.lower().removesuffix("s") for word in words)
