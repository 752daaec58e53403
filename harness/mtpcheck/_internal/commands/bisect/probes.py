"""Whether one commit has a finding: by a scan of its file, or by a replay of its scenario."""

import io
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from mtpcheck._internal.commands.bisect.git import Export, Repository
from mtpcheck._internal.commands.replay import replay_on
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.engines import find_engine, package_in
from mtpcheck._internal.install.names import on_other_engine
from mtpcheck._internal.report.progress import Progress
from mtpcheck._internal.results.model import SOURCE_CHECKS, Finding, Run
from mtpcheck._internal.results.replay import Replay
from mtpcheck._internal.static.index.discover import NATIVE
from mtpcheck._internal.static.scan import scan


@dataclass(frozen=True)
class Seen:
    """The finding as one commit has it, if it does. With `unknown`, why nothing can be said."""

    finding: Finding | None = None
    unknown: str | None = None


class Probe(ABC):
    @abstractmethod
    def at(self, commit: str, finding: Finding) -> Seen: ...

    def moved_from(self, parent: str, commit: str, finding: Finding) -> Finding | None:
        """The same finding as `parent` had it, if `commit` only gave it another place."""
        return None


class SourceProbe(Probe):
    """It checks one file, with its package in view. The scan's cache has the unchanged files."""

    def __init__(self, repository: Repository, scratch: Path) -> None:
        self._repository = repository
        self._export = Export(repository, scratch, lambda path: path.endswith((".py", *NATIVE)))
        self._scans: dict[tuple[object, ...], Run] = {}

    def findings_in(self, commit: str, path: str) -> list[Finding]:
        return [f for f in self._scan(commit, [path], SOURCE_CHECKS).findings if f.path == path]

    def at(self, commit: str, finding: Finding) -> Seen:
        assert finding.path is not None
        files = self._repository.files(commit)
        if finding.path not in files:
            return Seen()
        # A file that the finding cites is checked too, so that its package is in view, and so that
        # a commit at which it cannot be read is not taken for a good one.
        cited = {n.path for n in finding.notes if n.path in files and n.path.endswith(".py")}
        run = self._scan(commit, {finding.path, *cited}, (finding.check,))
        same = (f for f in run.findings if _place(f) == _place(finding) and _is_kin(f, finding))
        if found := next(same, None):
            return Seen(found)
        unread = [n for n in run.checks[0].notes if n.label == "not read"]
        causes = (f"{n.path} {n.text}" for n in unread if (n.path or "").endswith(".py"))
        return Seen(unknown=next(causes, None))

    def moved_from(self, parent: str, commit: str, finding: Finding) -> Finding | None:
        """One that is alike but for its file or function, and that went away as this one came."""
        before, after = self._repository.files(parent), self._repository.files(commit)
        changed = {p for p in before if p.endswith(".py") and before[p] != after.get(p)}
        old = [f for f in self._found(parent, changed, finding) if _is_kin(f, finding)]
        kept = {f.path for f in old if f.path in after}
        stayed = set(map(_place, self._found(commit, kept, finding)))
        gone = [f for f in old if _place(f) not in stayed]
        return max(gone, key=lambda f: _likeness(f, finding), default=None)

    def _found(self, commit: str, paths: set[str], like: Finding) -> list[Finding]:
        return self._scan(commit, paths, (like.check,)).findings if paths else []

    def _scan(self, commit: str, paths: Iterable[str], checks: tuple[str, ...]) -> Run:
        key = (commit, frozenset(paths), checks)
        if key not in self._scans:
            self._export.go_to(commit)
            root = self._export.folder
            self._scans[key] = scan([root / path for path in sorted(paths)], checks, root=root)
        return self._scans[key]


class LawProbe(Probe):
    """It replays one scenario, so that a commit costs an import of the engine and no search."""

    def __init__(
        self,
        repository: Repository,
        scratch: Path,
        bad: str,
        replay: Replay,
        python: str | None,
        timeout: float,
    ) -> None:
        package = package_in(repository.files(bad))
        if package is None:
            raise UsageError(f"{bad[:9]} holds no engine that mtpcheck can run; is --repo right?")
        self._export = Export(repository, scratch, borrowed=repository.built_files(package))
        self._choice = on_other_engine(replay.found_on, str(scratch), python)
        self._replay, self._timeout, self._repository = replay, timeout, repository

    def at(self, commit: str, finding: Finding) -> Seen:
        if package_in(self._repository.files(commit)) is None:
            return Seen()
        self._export.go_to(commit)
        engine, quiet = find_engine(self._choice), Progress(io.StringIO())
        run = replay_on(engine, self._replay, self._timeout, quiet).run
        if run.undecided:
            return Seen(unknown=run.undecided[0].reason)
        return Seen(next(iter(run.findings), None))


def _place(finding: Finding) -> tuple[str | None, str]:
    return finding.path, finding.subject.partition(" #")[0]


def _is_kin(found: Finding, sought: Finding) -> bool:
    """A subject is `where: what`. An error is brought in by the commit that makes it one."""
    whats = {_place(finding)[1].partition(": ")[2] for finding in (found, sought)}
    as_bad = found.severity == "error" or sought.severity == "warning"
    return (found.check, found.rule) == (sought.check, sought.rule) and len(whats) == 1 and as_bad


def _likeness(found: Finding, sought: Finding) -> tuple[bool, ...]:
    wheres = [finding.subject.partition(": ")[0] for finding in (found, sought)]
    functions = {where.rpartition(".")[2] for where in wheres}
    return wheres[0] == wheres[1], len(functions) == 1, found.path == sought.path
