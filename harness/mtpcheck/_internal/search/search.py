"""Plays planned and drawn scenarios, groups their failures into bugs, and shrinks one for each.

The search is sequential, and its result depends only on the judgements that it asks for. To use
more cores, it tells its judge which scenarios it will probably ask for next. A judgement that was
computed ahead and is never asked for leaves no trace.
"""

import math
import time
from bisect import insort
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from hypothesis.strategies import SearchStrategy

from mtpcheck._internal.results.judgement import Judgement
from mtpcheck._internal.results.kernel_faults import can_mask
from mtpcheck._internal.results.model import Finding, Note
from mtpcheck._internal.scenarios.protocols import FeatureScenario, Scenario
from mtpcheck._internal.search.draw import draw
from mtpcheck._internal.search.shrink import shrink
from mtpcheck._internal.search.unmask import MAX_UNMASKING_SCENARIOS, without_known_bugs
from mtpcheck._internal.search.witnesses import (
    LOSSES,
    Key,
    NamedBug,
    Witness,
    features_of,
    is_symptom,
    key_of,
    masking_features,
    named_by_features,
)

#: It takes the scenarios that come next, and whether the search is certain to ask for them all.
Prefetch = Callable[[Sequence[Scenario], bool], None]

_MAX_BUGS_BY_FEATURES = 12
_DRAWN_AHEAD_OF_A_DEADLINE = 16


class StopSearch(BaseException):
    """Ends a search at once. It is no `Exception`, which Hypothesis would take for a failure."""


class Search:
    """The search of one law on one engine.

    A scenario runs once, whatever it is needed for, and counts for every finding that it shows. So
    a bug that most scenarios hit neither ends the search nor hides a rarer bug.
    """

    def __init__(
        self,
        judge: Callable[[Scenario], Judgement],
        on_change: Callable[["Search"], None] = lambda search: None,
        prefetch: Prefetch = lambda scenarios, certain: None,
        names_every_bug: bool = False,
    ) -> None:
        """Unless `names_every_bug` is set, symptoms are grouped into a dozen bugs at most."""
        self._max_bugs = math.inf if names_every_bug else _MAX_BUGS_BY_FEATURES
        self._shrunk: set[Key] = set()
        self.judgements: dict[Scenario, Judgement] = {}
        self.stage = ""
        #: The bugs of other models. A failure that proves to be one of them is not shrunk again.
        self.bugs_elsewhere: Sequence[Witness] = ()
        #: Whether a deadline left fewer drawn scenarios than the profile asks for.
        self.out_of_time = False
        self._judge, self._on_change, self._prefetch = judge, on_change, prefetch
        #: Findings that name their own cause, such as a line or a field.
        self._by_key: dict[Key, Witness] = {}
        #: Shrunk symptoms, by the features that they need.
        self._by_features: dict[frozenset[str], Witness] = {}
        #: Bugs of an earlier search that are still there.
        self._recalled: dict[NamedBug, Witness] = {}
        #: Symptoms that no recalled bug explains, the smallest scenario first.
        self._symptoms: list[Witness] = []

    @property
    def witnesses(self) -> list[Witness]:
        """The best witness so far of each bug. Before shrinking, one symptom stands for all."""
        symptoms = list(self._by_features.values()) or self._symptoms[:1]
        return [*self._by_key.values(), *self._recalled.values(), *symptoms]

    @property
    def named_bugs(self) -> list[NamedBug]:
        """What a later search needs in order to give the same bugs the same names."""
        bugs = list(self._recalled)
        for needed, witness in self._by_features.items():
            explained = (w for w in self._symptoms if needed <= features_of(w.scenario))
            keys = dict.fromkeys(key_of(w.finding) for w in (witness, *explained))
            bugs.append(NamedBug(witness.scenario, tuple(keys)))
        return bugs

    def recall(self, earlier: Sequence[NamedBug]) -> None:
        """Play an earlier search's bugs. One that fails as it did then keeps its name.

        It explains only the symptoms that it explained then, so a new symptom is a new finding.
        """
        self._expect([bug.scenario for bug in earlier], certain=True)
        for bug in earlier:
            same = (f for f in self._findings(bug.scenario) if key_of(f) == bug.symptoms[0])
            if finding := next(same, None):
                witness = named_by_features(finding, bug.scenario)
                names = {(w.finding.rule, w.finding.subject) for w in self._recalled.values()}
                if (finding.rule, witness.finding.subject) not in names:
                    self._recalled[bug] = witness
                    self._symptoms = [w for w in self._symptoms if not self._is_explained(w)]
                    self._on_change(self)

    def play(self, scenarios: Iterable[Scenario]) -> None:
        scenarios = list(scenarios)
        self._expect(scenarios, certain=True)
        for scenario in scenarios:
            self._findings(scenario)

    def judge_again(self, scenarios: Collection[Scenario]) -> None:
        """Ask for these judgements again, as the judge has become stricter."""
        again = [scenario for scenario in self.judgements if scenario in scenarios]
        for scenario in again:
            del self.judgements[scenario]
        self.play(again)

    def play_drawn(
        self, strategy: SearchStrategy[Any], examples: int, seed: int, until: float = math.inf
    ) -> list[Scenario]:
        """Draw and play scenarios until `until`, by `time.monotonic`. Return those played."""
        waiting: deque[Scenario] = deque()
        drawn: list[Scenario] = []

        def take(scenario: Scenario) -> bool:
            self.out_of_time = time.monotonic() > until
            if self.out_of_time:
                waiting.clear()
                return False
            waiting.append(scenario)
            drawn.append(scenario)
            # Under a deadline, drawing them all first could leave no time to play any.
            if until < math.inf and len(waiting) > _DRAWN_AHEAD_OF_A_DEADLINE:
                self._expect(waiting, certain=True)
                self._findings(waiting.popleft())
            return True

        draw(strategy, examples, seed, take)
        self._expect(waiting, certain=True)
        for scenario in waiting:
            self.out_of_time = time.monotonic() > until
            if self.out_of_time:
                break
            self._findings(scenario)
        return [scenario for scenario in drawn if scenario in self.judgements]

    def shrink(self) -> None:
        """Shrink a witness of each bug, and then look for the bugs that those may mask."""
        failing = [
            scenario
            for scenario, judgement in self.judgements.items()
            if any(map(can_mask, judgement.findings)) and isinstance(scenario, FeatureScenario)
        ]
        self.shrink_witnesses()
        if failing and not any(key.rule in LOSSES for key in self._by_key):
            bugs = masking_features(self.witnesses)
            unmasking = dict.fromkeys(without_known_bugs(bugs, failing))
            self.play([s for s in unmasking if s not in self.judgements][:MAX_UNMASKING_SCENARIOS])
            self.shrink_witnesses()

    def shrink_witnesses(self) -> None:
        """Shrink a witness of each bug that has shown since the last call."""
        self.stage = "shrinking"
        self._group_symptoms()
        while key := next((key for key in self._by_key if key not in self._shrunk), None):
            self._shrunk.add(key)
            if key.rule not in LOSSES:
                same = [bug for bug in self.bugs_elsewhere if key_of(bug.finding) == key]
                self._shrink_one(self._by_key[key].scenario, partial(self._shows, key), same)
            self._group_symptoms()  # A symptom may first show while a crash is shrunk.

    def _group_symptoms(self) -> None:
        """Tell bugs apart by the features that they need.

        One bug has many symptoms, so a failing scenario is shrunk for as long as it shows any. The
        features that are left are what the bug needs, and a failure without them is another bug.
        """
        for witness in list(self._symptoms):
            if len(self._by_features) == self._max_bugs:
                break
            if any(needed <= features_of(witness.scenario) for needed in self._by_features):
                continue
            others = [bug for bug in self.bugs_elsewhere if is_symptom(bug.finding, bug.scenario)]
            smallest = self._shrink_one(
                witness.scenario, lambda s: bool(self._new_symptom(s)), others
            )
            needed, finding = features_of(smallest), self._new_symptom(smallest)
            assert finding is not None
            self._by_features = {n: w for n, w in self._by_features.items() if not needed <= n}
            finding = self._with_note_if_like_old_bug(finding, needed)
            self._by_features[needed] = named_by_features(finding, smallest)
            self._on_change(self)

    def _shrink_one(
        self, scenario: Scenario, fails: Callable[[Scenario], bool], elsewhere: Sequence[Witness]
    ) -> Scenario:
        """It is enough to find that the failure needs just the features of a bug `elsewhere`."""
        for needed in dict.fromkeys(features_of(bug.scenario) for bug in elsewhere):
            if isinstance(scenario, FeatureScenario) and needed <= scenario.features():
                reduced = scenario.without(scenario.features() - needed)
                if fails(reduced) and not any(fails(reduced.without({f})) for f in sorted(needed)):
                    return reduced
        return shrink(scenario, fails, partial(self._expect, certain=False))

    def _with_note_if_like_old_bug(self, finding: Finding, needed: frozenset[str]) -> Finding:
        """A finding with a recalled bug's symptom or features may be that bug, or a new one."""
        for bug, witness in self._recalled.items():
            if key_of(finding) in bug.symptoms or features_of(bug.scenario) <= needed:
                note = Note("unsure", f"it may be another form of '{witness.finding.subject}'")
                return replace(finding, notes=(*finding.notes, note))
        return finding

    def _new_symptom(self, scenario: Scenario) -> Finding | None:
        """Return the scenario's first symptom that no recalled bug explains."""
        symptoms = (f for f in self._findings(scenario) if is_symptom(f, scenario))
        return next((f for f in symptoms if not self._is_explained(Witness(f, scenario))), None)

    def _is_explained(self, witness: Witness) -> bool:
        key, features = key_of(witness.finding), features_of(witness.scenario)
        return any(
            key in bug.symptoms and features_of(bug.scenario) <= features for bug in self._recalled
        )

    def _shows(self, key: Key, scenario: Scenario) -> bool:
        return any(key_of(finding) == key for finding in self._findings(scenario))

    def _expect(self, scenarios: Iterable[Scenario], certain: bool) -> None:
        self._prefetch([s for s in scenarios if s not in self.judgements], certain)

    def _findings(self, scenario: Scenario) -> list[Finding]:
        if scenario not in self.judgements:
            self.judgements[scenario] = self._judge(scenario)
            for finding in self.judgements[scenario].findings:
                self._add(Witness(finding, scenario))
            self._on_change(self)
        return self.judgements[scenario].findings

    def _add(self, witness: Witness) -> None:
        if not is_symptom(witness.finding, witness.scenario):
            known = self._by_key.get(key_of(witness.finding))
            if known is None or witness.scenario.size() < known.scenario.size():
                self._by_key[key_of(witness.finding)] = witness
        elif not self._is_explained(witness):
            insort(self._symptoms, witness, key=lambda symptom: symptom.scenario.size())
