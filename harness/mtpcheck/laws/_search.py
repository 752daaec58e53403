"""Draws scenarios with Hypothesis, and shrinks a witness for each distinct finding."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any

from hypothesis import Phase, Verbosity, find, settings
from hypothesis.errors import NoSuchExample
from hypothesis.strategies import SearchStrategy

from mtpcheck.laws._base import Judgement
from mtpcheck.laws._registry import Scenario
from mtpcheck.results._model import Finding

Key = tuple[str, str]


class StopSearch(BaseException):
    """Ends a search at once. It is no `Exception`, which Hypothesis would set about shrinking."""


@dataclass(frozen=True)
class Witness:
    finding: Finding
    scenario: Scenario


def key_of(finding: Finding) -> Key:
    return finding.rule, finding.subject


class Search:
    """A scenario runs once, whatever it is needed for, and counts for every finding it shows.

    So a bug that most scenarios hit does not end the search, or hide a rarer one.
    """

    def __init__(
        self,
        judge: Callable[[Scenario], Judgement],
        on_change: Callable[["Search"], None] = lambda search: None,
    ) -> None:
        self.witnesses: dict[Key, Witness] = {}
        self.judged: set[str] = set()
        self.stage = ""
        self._judge, self._on_change = judge, on_change
        self._shown: dict[Scenario, set[Key]] = {}

    @property
    def cases(self) -> int:
        return len(self._shown)

    def run(
        self,
        strategy: SearchStrategy[Any],
        examples: int,
        seed: int,
        costly: Callable[[Finding], bool] = lambda finding: False,
    ) -> None:
        """Explore, then shrink each finding but the `costly`, whose every try ends a worker."""
        chosen = settings(
            max_examples=examples,
            database=None,
            deadline=None,
            derandomize=False,
            phases=[Phase.generate, Phase.shrink],
            verbosity=Verbosity.quiet,
        )

        def look_for(key: Key | None) -> None:
            # The same seed draws the same scenarios again, and those are answered from memory.
            with suppress(NoSuchExample):
                find(strategy, partial(self._shows, key), settings=chosen, random=Random(seed))

        look_for(None)
        shrunk: set[Key] = set()
        while left := [key for key in self.witnesses if key not in shrunk]:
            shrunk.add(left[0])
            self.stage = f"shrinking {len(shrunk)} of {len(self.witnesses)}"
            if not costly(self.witnesses[left[0]].finding):
                look_for(left[0])

    def _shows(self, key: Key | None, scenario: Scenario) -> bool:
        if scenario not in self._shown:
            judgement = self._judge(scenario)
            self._shown[scenario] = {key_of(finding) for finding in judgement.findings}
            self.judged.update(judgement.judged)
            for finding in judgement.findings:
                known = self.witnesses.get(key_of(finding))
                if known is None or scenario.size() < known.scenario.size():
                    self.witnesses[key_of(finding)] = Witness(finding, scenario)
            self._on_change(self)
        return key in self._shown[scenario]
