"""Tests whether one commit has a finding, by scanning its file or by replaying its scenario."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from mtpcheck._internal.commands.git import Repository, ScratchCheckout
from mtpcheck._internal.commands.replay import replay_on
from mtpcheck._internal.commands.replay_engine import local_choice
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.engines import find_engine, package_in
from mtpcheck._internal.report.progress import Progress
from mtpcheck._internal.results.model import SOURCE_CHECKS, Finding, Run
from mtpcheck._internal.results.replay import Replay
from mtpcheck._internal.static.index.discover import NATIVE
from mtpcheck._internal.static.scan import scan


@dataclass(frozen=True)
class ProbeResult:
    """The outcome of testing one commit. If neither field is set, the commit is good."""

    finding: Finding | None = None  # the finding, as it appears at this commit
    skip_reason: str | None = None  # why the commit cannot be tested


class Probe(ABC):
    """Tests commits for one kind of finding."""

    @abstractmethod
    def test(self, commit: str, finding: Finding) -> ProbeResult: ...

    def moved_from(self, parent: str, commit: str, finding: Finding) -> Finding | None:
        """If `commit` only moved the finding, return the finding as it was in `parent`."""
        return None


class SourceProbe(Probe):
    """Tests a commit for the finding of a source check, by scanning the finding's file.

    The scan indexes the file's whole package. Files that did not change come from the scan's cache.
    """

    def __init__(self, repository: Repository, scratch: Path) -> None:
        self._repository = repository
        self._checkout = ScratchCheckout(
            repository, scratch, lambda path: path.endswith((".py", *NATIVE))
        )
        self._scans: dict[tuple[object, ...], Run] = {}

    def findings_in(self, commit: str, path: str) -> list[Finding]:
        return [f for f in self._scan(commit, [path], SOURCE_CHECKS).findings if f.path == path]

    def test(self, commit: str, finding: Finding) -> ProbeResult:
        assert finding.path is not None
        files = self._repository.files(commit)
        if finding.path not in files:
            return ProbeResult()
        # The files that the finding's notes cite are scanned too. That gets their packages indexed,
        # and a commit at which one of them cannot be parsed is skipped instead of taken for good.
        cited = {n.path for n in finding.notes if n.path in files and n.path.endswith(".py")}
        run = self._scan(commit, {finding.path, *cited}, (finding.check,))
        for found in run.findings:
            if _location(found) == _location(finding) and _is_same_mistake(found, finding):
                return ProbeResult(found)
        unread = [n for n in run.checks[0].notes if n.label == "not read"]
        reasons = (f"{n.path} {n.text}" for n in unread if (n.path or "").endswith(".py"))
        return ProbeResult(skip_reason=next(reasons, None))

    def moved_from(self, parent: str, commit: str, finding: Finding) -> Finding | None:
        """Look for the same mistake in another file or function, which `commit` made disappear."""
        before, after = self._repository.files(parent), self._repository.files(commit)
        changed = {p for p in before if p.endswith(".py") and before[p] != after.get(p)}
        in_parent = self._findings(parent, changed, finding.check)
        candidates = [old for old in in_parent if _is_same_mistake(old, finding)]
        surviving_paths = {old.path for old in candidates if old.path in after}
        still_there = set(map(_location, self._findings(commit, surviving_paths, finding.check)))
        disappeared = [old for old in candidates if _location(old) not in still_there]
        return max(disappeared, key=lambda old: _similarity(old, finding), default=None)

    def _findings(self, commit: str, paths: set[str], check: str) -> list[Finding]:
        return self._scan(commit, paths, (check,)).findings if paths else []

    def _scan(self, commit: str, paths: Iterable[str], checks: tuple[str, ...]) -> Run:
        key = (commit, frozenset(paths), checks)
        if key not in self._scans:
            self._checkout.switch_to(commit)
            root = self._checkout.folder
            self._scans[key] = scan([root / path for path in sorted(paths)], checks, root=root)
        return self._scans[key]


class LawProbe(Probe):
    """Tests a commit for the finding of a law, by replaying the finding's scenario.

    There is no search, so a commit costs little more than an import of the engine.
    """

    def __init__(
        self,
        repository: Repository,
        scratch: Path,
        bad: str,
        replay: Replay,
        python: str | None,
        timeout: float,
        say: Callable[[str], None],
    ) -> None:
        package = package_in(repository.files(bad))
        if package is None:
            raise UsageError(f"{bad[:9]} holds no engine that mtpcheck can run; is --repo right?")
        self._checkout = ScratchCheckout(
            repository, scratch, built_files=repository.built_files(package)
        )
        # The repository has the `.venv` and the models, but its work tree may be at any commit.
        self._checkout.switch_to(bad)
        has_engine = (repository.folder / package / "__init__.py").is_file()
        checkout = repository.folder if has_engine else scratch
        choice = local_choice(replay.found_on, replay.origin, str(checkout), python, say)
        self._choice = replace(choice, engine=str(scratch))
        self._replay, self._timeout, self._repository = replay, timeout, repository

    def test(self, commit: str, finding: Finding) -> ProbeResult:
        if package_in(self._repository.files(commit)) is None:
            return ProbeResult()
        self._checkout.switch_to(commit)
        engine, quiet = find_engine(self._choice), Progress(io.StringIO())
        run = replay_on(engine, self._replay, self._timeout, quiet).run
        if run.undecided:
            return ProbeResult(skip_reason=run.undecided[0].reason)
        return ProbeResult(next(iter(run.findings), None))


class _Location(NamedTuple):
    """Where a source finding is, without the line number, which differs from commit to commit."""

    path: str | None
    #: The finding's subject, "scope: mistake", without the " #2" that numbers a repeated one.
    subject: str


def _location(finding: Finding) -> _Location:
    return _Location(finding.path, finding.subject.partition(" #")[0])


def _scope(finding: Finding) -> str:
    """The qualified name of the function or class that a source finding is in."""
    return finding.subject.partition(": ")[0]


def _mistake(finding: Finding) -> str:
    return _location(finding).subject.partition(": ")[2]


def _is_same_mistake(found: Finding, sought: Finding) -> bool:
    """Whether two findings describe the same mistake, wherever they are.

    A warning does not match a sought error, so the blame goes to the commit that made it an error.
    """
    return (
        found.check == sought.check
        and found.rule == sought.rule
        and _mistake(found) == _mistake(sought)
        and (found.severity == "error" or sought.severity == "warning")
    )


def _similarity(found: Finding, sought: Finding) -> tuple[bool, ...]:
    """A sort key that prefers the same scope, then the same function name, then the same file."""
    same_function = _scope(found).rpartition(".")[2] == _scope(sought).rpartition(".")[2]
    return _scope(found) == _scope(sought), same_function, found.path == sought.path
