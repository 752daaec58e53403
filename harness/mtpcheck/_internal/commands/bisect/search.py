"""Halves a history, merges and all, and follows a finding back through moves and renames."""

from dataclasses import dataclass
from random import Random

from mtpcheck._internal.commands.bisect.git import Repository
from mtpcheck._internal.commands.bisect.probes import Probe, Seen
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.report.progress import Progress
from mtpcheck._internal.report.text import count, place
from mtpcheck._internal.results.model import Finding

_MOST_UNKNOWN_IN_A_ROW = 12


@dataclass(frozen=True)
class Blame:
    """`commits` has one entry, unless some could not be tested. The first has the finding."""

    commits: list[str]
    finding: Finding
    doubt: str | None = None


class Search:
    def __init__(self, repository: Repository, probe: Probe, progress: Progress) -> None:
        self._repository, self._probe, self._progress = repository, probe, progress

    def blame(self, good: str, bad: str, finding: Finding) -> Blame:
        """`good` is an ancestor of `bad`."""
        last = self._test(bad, finding)
        if last.unknown:
            return Blame([], finding, f"{bad[:9]} cannot be tested: {last.unknown}")
        if last.finding is None:
            raise UsageError(f"BAD, {bad[:9]}, does not have this finding")
        finding = last.finding
        while True:
            first = self._test(good, finding)
            if first.unknown:
                return Blame([], finding, f"{good[:9]} cannot be tested: {first.unknown}")
            if first.finding:
                where = place(first.finding) and f", at {place(first.finding)}"
                raise UsageError(f"GOOD, {good[:9]}, has this finding too{where}; go further back")
            blame = self._halve(good, bad, finding)
            if blame.doubt or not (earlier := self._before_a_move(blame)):
                return blame
            bad, finding = earlier
            good = self._repository.merge_base(good, bad)  # the move may be on a side branch

    def _halve(self, good: str, bad: str, finding: Finding) -> Blame:
        goods, random = [good], Random(0)
        unknown: dict[str, str] = {}
        in_a_row = 0
        while True:
            suspects = [commit for commit in self._repository.suspects(bad, goods) if commit != bad]
            untried = [commit for commit in suspects if commit not in unknown]
            if not untried or in_a_row == _MOST_UNKNOWN_IN_A_ROW:
                causes = (
                    f"{c[:9]} cannot be tested: {unknown[c]}" for c in suspects if c in unknown
                )
                return Blame([bad, *suspects], finding, next(causes, None))
            # The neighbours of a broken commit are likely to be broken too.
            commit = random.choice(untried) if in_a_row else untried[0]
            self._progress.stage(f"{count(len(untried), 'commit')} left")
            seen = self._test(commit, finding)
            in_a_row = in_a_row + 1 if seen.unknown else 0
            if seen.unknown:
                unknown[commit] = seen.unknown
            elif seen.finding:
                bad, finding = commit, seen.finding
            else:
                goods.append(commit)

    def _before_a_move(self, blame: Blame) -> tuple[str, Finding] | None:
        commit = blame.commits[0]
        for parent in self._repository.parents(commit):
            if old := self._probe.moved_from(parent, commit, blame.finding):
                self._progress.say(f"{commit[:9]} only moved it, from {place(old)}")
                return parent, old
        return None

    def _test(self, commit: str, finding: Finding) -> Seen:
        seen = self._probe.at(commit, finding)
        word = "skip" if seen.unknown else "has" if seen.finding else "lacks"
        cause = f" ({seen.unknown})" if seen.unknown else ""
        self._progress.say(f"{word:<5} {self._repository.describe(commit)[:90]}{cause}")
        return seen
