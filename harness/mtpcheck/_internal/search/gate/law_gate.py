"""Takes the known failures out of a law's judgements, so that the search sees only new ones.

A failure is known only if the same scenario failed in the same way before:

    before       now           result
    passed       fails         new
    fails        fails         new if it is under another rule, in another request, or sooner
    not played   fails         new, unless a known bug has that symptom and the features it needs

A revision can play any scenario, so the last row is only for a baseline.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from mtpcheck._internal.results.judgement import Judgement
from mtpcheck._internal.results.law_record import Failure, Outcome
from mtpcheck._internal.results.model import Finding, Note
from mtpcheck._internal.scenarios.protocols import FeatureScenario, Scenario
from mtpcheck._internal.search.gate.known_bugs import KnownBug
from mtpcheck._internal.search.gate.worse import Difference, Identifiers, difference
from mtpcheck._internal.search.witnesses import LOSSES, Witness, features_of, key_of

_MAY_BE_OLDER = Note(
    "was hidden", "another failure used to end this scenario first, so the bug may be older"
)


@dataclass(frozen=True)
class Earlier:
    """What is known of one law before the change."""

    bugs: Sequence[KnownBug] = ()
    #: Returns a scenario's earlier outcome, or None if there is none.
    outcome: Callable[[Scenario], Outcome | None] = lambda scenario: None
    #: The requirements of a pass that the law did not meet then, if that is known.
    unmet: Sequence[str] | None = None
    #: If every earlier failure is known, as a revision's is, the reason to give for it. In a
    #: baseline, a failure is known only while the entry of its bug is in the file.
    reason_for_all: str | None = None
    #: Bugs that a baseline accepts although the revision may not have them.
    accepted: Sequence[KnownBug] = ()
    #: For an extra model, the default model's bugs. They count where there is no earlier outcome.
    shared: Sequence[KnownBug] = ()


@dataclass
class LawGate:
    """The gate of one law in one run."""

    earlier: Earlier
    #: Returns the whole judgement of a scenario on the engine under test.
    play: Callable[[Scenario], Judgement]
    identifiers: Identifiers
    #: The known bugs that are in force.
    bugs: list[KnownBug] = field(init=False)
    #: The known findings of each scenario that was judged.
    excused: dict[Scenario, list[Finding]] = field(default_factory=dict)
    #: For each known bug that its own scenario still shows, today's finding.
    reproduced: dict[KnownBug, Witness] = field(default_factory=dict)
    #: While this is set, `judge` omits new failures that look like a known bug. A new bug often
    #: makes an old one show elsewhere, and should be reported under its own symptom if it has one.
    defers_lookalikes: bool = False
    #: The scenarios in which it has left one out.
    deferred: set[Scenario] = field(default_factory=set)
    #: The baseline's bugs that the revision lacks, apart from those that are fixed.
    _accepted: list[KnownBug] = field(default_factory=list)
    #: The known bugs that their own scenarios no longer show.
    _gone: list[KnownBug] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.bugs = list(self.earlier.bugs)

    @property
    def unmet_before(self) -> Sequence[str] | None:
        """The requirements of a pass that known bugs may be blamed for, or None for any.

        What the revision left unmet says nothing about a bug that only the baseline accepts.
        """
        excused = ((f, scenario) for scenario, findings in self.excused.items() for f in findings)
        if any(_is_explained(f, scenario, self._accepted) for f, scenario in excused):
            return None
        return self.earlier.unmet

    def replay_known_bugs(self, can_play: Callable[[KnownBug], bool]) -> list[Scenario]:
        """Play the scenario of each known bug, to learn how it shows today. Return those played."""
        self._accepted = [
            bug for bug in self.earlier.accepted if not self._was_there(bug, can_play)
        ]
        self.bugs += self._accepted
        played = []
        for bug in self.bugs:
            if bug.scenario is not None and can_play(bug):
                played.append(bug.scenario)
                if finding := self._finding_of(bug, bug.scenario):
                    self.reproduced[bug] = Witness(finding, bug.scenario)
                    bug.keys.add(key_of(finding))
                else:
                    self._gone.append(bug)
        # A stale entry would otherwise excuse every new bug that has its symptom and features.
        self._accepted = [bug for bug in self._accepted if bug not in self._gone]
        return played

    def judge(self, scenario: Scenario) -> Judgement:
        """Return a scenario's judgement with only its new findings."""
        judgement = self.play(scenario)
        new = self._new_findings(scenario, judgement.findings) if judgement.findings else []
        known = [f for f in judgement.findings if f not in new]
        if known:
            self.excused[scenario] = known
        lookalikes = [
            f for f in new if f.rule not in LOSSES and _is_explained(f, scenario, self.bugs)
        ]
        if lookalikes and self.defers_lookalikes:
            self.deferred.add(scenario)
            new = [f for f in new if f not in lookalikes]
        if new and (then := self.earlier.outcome(scenario)):
            changed = difference(judgement.findings, then.failures, self.identifiers)
            new = [
                replace(f, notes=(*f.notes, _MAY_BE_OLDER)) if _was_hidden(f, then, changed) else f
                for f in new
            ]
        return replace(judgement, findings=new)

    def _new_findings(self, scenario: Scenario, findings: Sequence[Finding]) -> list[Finding]:
        then = self.earlier.outcome(scenario)
        if then is None:
            # A bug whose own scenario now passes is fixed, and can no longer excuse anything.
            bugs = [bug for bug in (*self.bugs, *self.earlier.shared) if bug not in self._gone]
            return [f for f in findings if not _is_explained(f, scenario, bugs)]
        changed = difference(findings, then.failures, self.identifiers)
        new = []
        for finding in findings:
            if finding in changed.same:
                has_entry = _is_explained(finding, scenario, self.bugs)
                is_known = has_entry or bool(self.earlier.reason_for_all)
            else:
                is_known = _was_hidden(finding, then, changed) and (
                    _is_explained(finding, scenario, self.bugs)
                    or self._shows_without_the_fixed_bug(finding, scenario, changed.improved)
                )
            if not (is_known or _is_explained(finding, scenario, self._accepted)):
                new.append(finding)
        return new

    def _shows_without_the_fixed_bug(
        self, finding: Finding, scenario: Scenario, improved: Sequence[Failure]
    ) -> bool:
        """Say whether a finding that a fix has uncovered showed before, in a nearby scenario.

        That scenario lacks a feature that the fixed bug needs, so nothing hid the finding there.
        """
        if not isinstance(scenario, FeatureScenario):
            return False
        rules = {failure.rule for failure in improved}
        fixed = [bug for bug in self._gone if bug.finding.rule in rules]
        features = {name for bug in fixed for name in bug.features} & features_of(scenario)
        for name in sorted(features):
            nearby = scenario.without({name})
            same = [f for f in self.play(nearby).findings if key_of(f) == key_of(finding)]
            then = self.earlier.outcome(nearby) if same else None
            if then and difference(same, then.failures, self.identifiers).same:
                return True
        return False

    def _finding_of(self, bug: KnownBug, scenario: Scenario) -> Finding | None:
        """Return the finding under which a bug's own scenario shows it today, if it does."""
        findings = self.play(scenario).findings
        if same_name := [f for f in findings if key_of(f) == key_of(bug.finding)]:
            return same_name[0]
        # Its code may have moved or have another name. No other known bug may claim the finding.
        taken = {key_of(other.finding) for other in self.bugs}
        unclaimed = [f for f in findings if key_of(f) not in taken]
        moved = difference(unclaimed, [bug.failure], self.identifiers).same
        return next(iter(moved), None)

    def _was_there(self, bug: KnownBug, can_play: Callable[[KnownBug], bool]) -> bool:
        """Say whether the revision has this bug too. It then decides alone what the bug excuses."""
        if bug.scenario is None or not can_play(bug):
            return any(key_of(bug.finding) in old.keys for old in self.earlier.bugs)
        then = self.earlier.outcome(bug.scenario) or Outcome()
        return any(bug.failure.is_like(failure) for failure in then.failures)


def _is_explained(finding: Finding, scenario: Scenario, bugs: Sequence[KnownBug]) -> bool:
    return any(bug.explains(finding, scenario) for bug in bugs)


def _was_hidden(finding: Finding, then: Outcome, changed: Difference) -> bool:
    """Say whether a failure that is now gone kept the earlier run from judging this finding."""
    return (
        then.cut_short
        and finding in changed.worse
        and any(
            old.request in ("", finding.request)
            and (finding.index is None or old.position <= finding.index)
            for old in changed.improved
            if not Failure.of(finding).is_like(old)
        )
    )
