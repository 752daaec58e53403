"""Runs planned and drawn scenarios, and shrinks a witness for each distinct bug."""

import math
import time
from bisect import insort
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from random import Random
from typing import Any

from hypothesis import Phase, Verbosity, find, settings
from hypothesis.errors import NoSuchExample
from hypothesis.strategies import SearchStrategy

from mtpcheck._internal.results.model import CRASHES, Finding, Note
from mtpcheck._internal.search.laws import Featured, S, Scenario
from mtpcheck._internal.search.unmask import clear_of
from mtpcheck._internal.worker.laws.base import Judgement

Key = tuple[str, str]

#: A lost worker. Each try at shrinking one would cost a restart of the engine.
LOSSES = ("worker-died", "hang")
_NEEDS = " with "
_MOST_BUGS_BY_FEATURES = 12
_MOST_TRIES = 200
_MOST_BEHIND = 100  # scenarios that are played again, to see behind the bugs that they showed


class StopSearch(BaseException):
    """Ends a search at once. It is no `Exception`, which Hypothesis would take for a failure."""


class _OutOfTime(BaseException):
    """Ends the drawing of scenarios. Shrinking goes on."""


@dataclass(frozen=True)
class Witness:
    finding: Finding
    scenario: Scenario


@dataclass(frozen=True)
class Named:
    """A shrunk symptom's scenario, and every symptom that it stood for, with its own first."""

    scenario: Any
    symptoms: tuple[Key, ...]


def key_of(finding: Finding) -> Key:
    """What a finding has in common with the same one from any scenario."""
    placed = finding.rule in CRASHES
    return finding.rule, finding.subject if placed else finding.subject.partition(_NEEDS)[0]


class Search:
    """A scenario runs once, whatever it is needed for, and counts for every finding it shows.

    So a bug that most scenarios hit does not end the search, or hide a rarer one.
    """

    def __init__(
        self,
        judge: Callable[[Scenario], Judgement],
        on_change: Callable[["Search"], None] = lambda search: None,
    ) -> None:
        self.judgements: dict[Scenario, Judgement] = {}
        self.stage = ""
        self.out_of_time = False  # so that fewer scenarios were drawn than the profile has
        self._judge, self._on_change = judge, on_change
        self._by_key: dict[Key, Witness] = {}
        self._by_features: dict[frozenset[str], Witness] = {}
        self._kept: dict[Named, Witness] = {}
        self._symptoms: list[Witness] = []  # that no kept witness stands for, smallest first

    @property
    def witnesses(self) -> list[Witness]:
        """The best so far. Of symptoms that are not shrunk yet, one stands for all."""
        symptoms = list(self._by_features.values()) or self._symptoms[:1]
        return [*self._by_key.values(), *self._kept.values(), *symptoms]

    @property
    def named(self) -> list[Named]:
        """What a later search needs, to give the same bugs the same names."""
        named = list(self._kept)
        for needs, witness in self._by_features.items():
            like = (w for w in self._symptoms if needs <= _features(w.scenario))
            keys = dict.fromkeys(key_of(w.finding) for w in (witness, *like))
            named.append(Named(witness.scenario, tuple(keys)))
        return named

    def keep(self, earlier: Iterable[Named]) -> None:
        """Play an earlier search's witnesses. One that fails as it did then keeps its name.

        It stands only for the symptoms that it stood for then, so a new one is a new finding.
        """
        for named in earlier:
            again = (f for f in self._findings(named.scenario) if key_of(f) == named.symptoms[0])
            if finding := next(again, None):
                witness = _with_needs(finding, named.scenario)
                names = {(w.finding.rule, w.finding.subject) for w in self._kept.values()}
                if (finding.rule, witness.finding.subject) not in names:
                    self._kept[named] = witness
                    self._symptoms = [w for w in self._symptoms if not self._is_old(w)]
                    self._on_change(self)

    def explore(
        self,
        planned: Iterable[Scenario],
        strategy: SearchStrategy[Any],
        examples: int,
        seed: int,
        until: float = math.inf,
    ) -> None:
        """No scenario is drawn after `until`, a time by `time.monotonic`."""

        def try_one(scenario: Scenario) -> bool:
            if time.monotonic() > until:
                self.out_of_time = True
                raise _OutOfTime
            return self._shows(None, scenario)

        self.play(planned)
        chosen = settings(
            max_examples=examples,
            database=None,
            deadline=None,
            derandomize=False,
            phases=[Phase.generate],
            verbosity=Verbosity.quiet,
        )
        # Nothing counts as found, so that Hypothesis draws all its examples.
        with suppress(NoSuchExample, _OutOfTime):
            find(strategy, try_one, settings=chosen, random=Random(seed))

    def play(self, scenarios: Iterable[Scenario]) -> None:
        for scenario in scenarios:
            self._findings(scenario)

    def shrink(self) -> None:
        self.stage = "shrinking"
        shrunk: set[Key] = set()
        failing = [s for s, j in self.judgements.items() if j.findings and isinstance(s, Featured)]
        self._shrink_all(shrunk)
        if failing and not any(rule in LOSSES for rule, _ in self._by_key):
            needs = {_features(witness.scenario) for witness in self.witnesses}
            again = dict.fromkeys(clear_of(needs, failing))
            self.play([s for s in again if s not in self.judgements][:_MOST_BEHIND])
            self._shrink_all(shrunk)

    def _shrink_all(self, shrunk: set[Key]) -> None:
        self._tell_symptoms_apart()
        while key := next((key for key in self._by_key if key not in shrunk), None):
            shrunk.add(key)
            if key[0] not in LOSSES:
                _simplest(self._by_key[key].scenario, partial(self._shows, key))
            if not self._by_features:  # a symptom may first show behind a crash that is shrunk
                self._tell_symptoms_apart()

    def _tell_symptoms_apart(self) -> None:
        """One bug has many symptoms, so a failing scenario is shrunk while any shows. The features
        that are left are what the bug needs, and a failure without them is another bug."""
        for witness in list(self._symptoms):
            scenario: Any = witness.scenario
            if len(self._by_features) == _MOST_BUGS_BY_FEATURES:
                break
            if any(needed <= scenario.features() for needed in self._by_features):
                continue
            simplest = _simplest(scenario, lambda s: bool(self._symptom(s)))
            needs, finding = simplest.features(), self._symptom(simplest)
            assert finding is not None
            self._by_features = {n: w for n, w in self._by_features.items() if not needs <= n}
            self._by_features[needs] = _with_needs(self._with_kin(finding, needs), simplest)
            self._on_change(self)

    def _with_kin(self, finding: Finding, needs: frozenset[str]) -> Finding:
        """What has an old bug's symptom or its features may be that bug, or a new one."""
        for old, witness in self._kept.items():
            if key_of(finding) in old.symptoms or _features(old.scenario) <= needs:
                note = Note("unsure", f"it may be another form of '{witness.finding.subject}'")
                return replace(finding, notes=(*finding.notes, note))
        return finding

    def _symptom(self, scenario: Scenario) -> Finding | None:
        """The first that no kept witness stands for."""
        found = (f for f in self._findings(scenario) if _is_symptom(f, scenario))
        return next((f for f in found if not self._is_old(Witness(f, scenario))), None)

    def _is_old(self, witness: Witness) -> bool:
        key, features = key_of(witness.finding), _features(witness.scenario)
        return any(
            key in old.symptoms and _features(old.scenario) <= features for old in self._kept
        )

    def _shows(self, key: Key | None, scenario: Scenario) -> bool:
        return any(key_of(finding) == key for finding in self._findings(scenario))

    def _findings(self, scenario: Scenario) -> list[Finding]:
        if scenario not in self.judgements:
            self.judgements[scenario] = self._judge(scenario)
            for finding in self.judgements[scenario].findings:
                witness, known = Witness(finding, scenario), self._by_key.get(key_of(finding))
                if not _is_symptom(finding, scenario):
                    if known is None or scenario.size() < known.scenario.size():
                        self._by_key[key_of(finding)] = witness
                elif not self._is_old(witness):
                    insort(self._symptoms, witness, key=lambda each: each.scenario.size())
            self._on_change(self)
        return self.judgements[scenario].findings


def _is_symptom(finding: Finding, scenario: Scenario) -> bool:
    return finding.rule not in CRASHES and isinstance(scenario, Featured)


def _features(scenario: Any) -> frozenset[str]:
    return frozenset(scenario.features())


def _with_needs(finding: Finding, simplest: Scenario) -> Witness:
    subject = _NEEDS.join(filter(None, (finding.subject, ", ".join(sorted(_features(simplest))))))
    return Witness(replace(finding, subject=subject), simplest)


def _simplest(scenario: S, fails: Callable[[S], bool]) -> S:
    """Take one simplification after another, until none fails.

    Hypothesis shrinks only what it drew itself, and takes hundreds of tries for each finding,
    which on a real engine is minutes. A scenario knows its own simplifications, and needs tens.
    """
    tries, start = 0, 0
    while tries < _MOST_TRIES:
        candidates = list(dict.fromkeys(scenario.simpler()))
        # Go on from where the last success was: what came before it has just been tried.
        for index in [*range(start, len(candidates)), *range(min(start, len(candidates)))]:
            tries += 1
            if fails(candidates[index]):
                scenario, start = candidates[index], index
                break
        else:
            break
    return scenario
