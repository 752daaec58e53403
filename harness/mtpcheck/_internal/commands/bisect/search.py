"""Bisects a history for the first commit that has a finding.

The history may have merges, and commits that cannot be tested. If the commit that is found only
moved or renamed the faulty code, the search continues before it, with the finding's old location.
"""

from dataclasses import dataclass
from random import Random

from mtpcheck._internal.commands.bisect.probes import Probe, ProbeResult
from mtpcheck._internal.commands.git import Repository
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.report.progress import Progress
from mtpcheck._internal.report.text import count, location_of
from mtpcheck._internal.results.model import Finding

_MAX_CONSECUTIVE_SKIPS = 12


@dataclass(frozen=True)
class Blame:
    """The outcome of a bisection."""

    #: The commit that introduced the finding. If some commits could not be tested, this lists all
    #: candidates, starting with the one known to have the finding. It is empty if GOOD or BAD
    #: could not be tested.
    commits: list[str]
    finding: Finding
    #: Why no single commit could be named.
    inconclusive_reason: str | None = None


class Bisector:
    def __init__(self, repository: Repository, probe: Probe, progress: Progress) -> None:
        self._repository, self._probe, self._progress = repository, probe, progress

    def blame(self, good: str, bad: str, finding: Finding) -> Blame:
        """Find the commit that introduced the finding. `good` must be an ancestor of `bad`."""
        at_bad = self._test(bad, finding)
        if at_bad.skip_reason:
            return Blame([], finding, f"{bad[:9]} cannot be tested: {at_bad.skip_reason}")
        if at_bad.finding is None:
            raise UsageError(f"BAD, {bad[:9]}, does not have this finding")
        finding = at_bad.finding
        while True:
            at_good = self._test(good, finding)
            if at_good.skip_reason:
                return Blame([], finding, f"{good[:9]} cannot be tested: {at_good.skip_reason}")
            if at_good.finding:
                location = location_of(at_good.finding)
                where = f", at {location}" if location else ""
                raise UsageError(f"GOOD, {good[:9]}, has this finding too{where}; go further back")
            blame = self._bisect(good, bad, finding)
            if blame.inconclusive_reason or not (before_move := self._before_move(blame)):
                return blame
            bad, finding = before_move
            good = self._repository.merge_base(good, bad)  # the move may be on a side branch

    def _bisect(self, good: str, bad: str, finding: Finding) -> Blame:
        """Narrow the range down to the first commit that has the finding at this location."""
        good_commits, random = [good], Random(0)
        skip_reasons: dict[str, str] = {}
        consecutive_skips = 0
        while True:
            candidates = [c for c in self._repository.candidates(bad, good_commits) if c != bad]
            untested = [commit for commit in candidates if commit not in skip_reasons]
            if not untested or consecutive_skips == _MAX_CONSECUTIVE_SKIPS:
                reasons = (
                    f"{commit[:9]} cannot be tested: {skip_reasons[commit]}"
                    for commit in candidates
                    if commit in skip_reasons
                )
                return Blame([bad, *candidates], finding, next(reasons, None))
            # The neighbours of a broken commit are likely to be broken too, so jump away from it.
            commit = random.choice(untested) if consecutive_skips else untested[0]
            self._progress.stage(f"{count(len(untested), 'commit')} left")
            result = self._test(commit, finding)
            consecutive_skips = consecutive_skips + 1 if result.skip_reason else 0
            if result.skip_reason:
                skip_reasons[commit] = result.skip_reason
            elif result.finding:
                bad, finding = commit, result.finding
            else:
                good_commits.append(commit)

    def _before_move(self, blame: Blame) -> tuple[str, Finding] | None:
        """If the blamed commit only moved the finding, return its parent and the finding there."""
        commit = blame.commits[0]
        for parent in self._repository.parents(commit):
            if old := self._probe.moved_from(parent, commit, blame.finding):
                self._progress.say(f"{commit[:9]} only moved it, from {location_of(old)}")
                return parent, old
        return None

    def _test(self, commit: str, finding: Finding) -> ProbeResult:
        """Probe one commit, and print the outcome."""
        result = self._probe.test(commit, finding)
        outcome = "skip" if result.skip_reason else "has" if result.finding else "lacks"
        reason = f" ({result.skip_reason})" if result.skip_reason else ""
        self._progress.say(f"{outcome:<5} {self._repository.describe(commit)[:90]}{reason}")
        return result
