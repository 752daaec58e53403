"""Finds the changed function whose earlier code makes a failing scenario pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from mtpcheck._internal.results.evidence import Definition, TwinOutcome

#: What can be reverted on its own: a Python function, or the changed functions of a C++ file.
Unit = tuple[Definition, ...]


@dataclass
class RevertSearch:
    """Reverts ever larger groups of units, the likeliest first, and halves a group that passes."""

    #: Plays the scenario with the earlier code of some functions.
    play: Callable[[Unit], TwinOutcome]
    plays_left: int
    culprits: list[Definition] = field(default_factory=list)
    #: The functions with whose earlier code the scenario still fails.
    cleared: set[Definition] = field(default_factory=set)

    def run(self, units: Sequence[Unit]) -> None:
        start = 0
        while start < len(units) and not self.culprits:
            self._try(units[start : 2 * start + 1])
            start = 2 * start + 1

    def _try(self, group: Sequence[Unit]) -> None:
        if self.plays_left <= 0 or self.culprits:
            return
        self.plays_left -= 1
        functions = tuple(function for unit in group for function in unit)
        outcome = self.play(functions)
        if outcome == "fails":
            self.cleared.update(functions)
            return
        # An unclear outcome is often a crash, as old code has called a function that was renamed.
        if half := len(group) // 2:
            self._try(group[:half])
            self._try(group[half:])
        if outcome == "passes" and not self.culprits:  # It may take several units together.
            self.cleared.difference_update(functions)
            self.culprits = list(functions)
