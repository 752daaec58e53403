"""From the FINDING of a command line to the words that name its commit."""

import re
import tempfile
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from mtpcheck._internal.commands.bisect.git import Repository
from mtpcheck._internal.commands.bisect.probes import LawProbe, Probe, SourceProbe
from mtpcheck._internal.commands.bisect.search import Blame, Search
from mtpcheck._internal.commands.replay import with_other_side
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.report.progress import Progress
from mtpcheck._internal.report.text import count, finding_text, place, printable
from mtpcheck._internal.results import replay as replay_module
from mtpcheck._internal.results import result_file
from mtpcheck._internal.results.model import SOURCE_CHECKS, Finding
from mtpcheck._internal.results.records import read_versioned

_MOST_LISTED = 20


@dataclass(frozen=True)
class BisectRequest:
    finding: str  # PATH:LINE at the bad commit, a replay file or a result
    good: str
    bad: str
    repository: Path
    match: str = ""
    python: str | None = None
    timeout: float = 60.0


def run_bisect(request: BisectRequest, progress: Progress) -> tuple[str, int]:
    """What to print, and the exit status."""
    repository = Repository(request.repository)
    given, bad = repository.commit(request.good), repository.commit(request.bad)
    good = repository.merge_base(given, bad)
    if good == bad:
        raise UsageError(f"BAD, {request.bad}, is not later than GOOD, {request.good}")
    if good != given:
        progress.say(f"{request.good} is on another branch; starting where it forked, {good[:9]}")
    with tempfile.TemporaryDirectory(prefix="mtpcheck-bisect-") as scratch:
        try:
            probe, finding = _sought(request, repository, bad, Path(scratch).resolve())
            blame = Search(repository, probe, progress).blame(good, bad, finding)
        finally:
            progress.clear()
    return _text(blame, repository), 3 if blame.doubt else 0


def _sought(
    request: BisectRequest, repository: Repository, bad: str, scratch: Path
) -> tuple[Probe, Finding]:
    file = Path(request.finding)
    if located := re.fullmatch(r"(.+\.py):(\d+)", request.finding):
        probe = SourceProbe(repository, scratch)
        found = probe.findings_in(bad, _in_tree(located[1], repository.files(bad), bad))
        here = [finding for finding in found if finding.line == int(located[2])]
        if not here:
            others = _listed(found, "The file has:") if found else ""
            raise UsageError(f"{bad[:9]} has no source finding at {request.finding}. {others}")
        return probe, _only(here, request.match)
    file = file / "result.json" if file.is_dir() else file
    newest = max(result_file.SCHEMA, replay_module.SCHEMA)
    if "scenario" not in read_versioned(file, "result or replay file", newest):
        finding = _only(result_file.load_run(file).findings, request.match)
        if finding.check in SOURCE_CHECKS and finding.path:
            rooted = _rooted(finding, repository.files(bad), bad)
            return SourceProbe(repository, scratch), rooted
        if finding.replay is None:
            raise UsageError(f"{_title(finding)} has no replay file, so no commit can be tested")
        file = file.parent / finding.replay
    replay = replay_module.load_replay(file)
    with_other_side(replay, None)
    law = LawProbe(repository, scratch, bad, replay, request.python, request.timeout)
    return law, replay.finding


def _only(findings: list[Finding], match: str) -> Finding:
    fitting = [finding for finding in findings if match in _title(finding)]
    if len(fitting) == 1:
        return fitting[0]
    if not findings:
        raise UsageError("the result has no finding")
    which = f"{count(len(fitting), 'finding')} with {match!r}" if match else "several findings"
    raise UsageError(_listed(fitting or findings, f"{which}; give --match a part of one of these:"))


def _title(finding: Finding) -> str:
    words = (f"{finding.check}/{finding.rule}", place(finding), finding.subject)
    return " ".join(filter(None, words))


def _listed(findings: list[Finding], heading: str) -> str:
    return _lines(heading, [_title(finding) for finding in findings[:_MOST_LISTED]], len(findings))


def _lines(heading: str, shown: list[str], total: int) -> str:
    more = [f"and {total - len(shown):,} more"] * (total > len(shown))
    return "\n  ".join([heading, *shown, *more])


def _in_tree(path: str, files: Collection[str], commit: str) -> str:
    """A finding's path starts at the folder that was checked, which may lie below the top."""
    path = path.removeprefix("./")
    fitting = [path] if path in files else [file for file in files if file.endswith(f"/{path}")]
    if len(fitting) != 1:
        have = f"several files named {path}: {', '.join(fitting[:5])}" if fitting else f"no {path}"
        raise UsageError(f"{commit[:9]} has {have}")
    return fitting[0]


def _rooted(finding: Finding, files: Collection[str], commit: str) -> Finding:
    assert finding.path is not None
    path = _in_tree(finding.path, files, commit)
    prefix = path.removesuffix(finding.path)
    notes = tuple(replace(note, path=note.path and prefix + note.path) for note in finding.notes)
    return replace(finding, path=path, notes=notes)


def _text(blame: Blame, repository: Repository) -> str:
    commits = [repository.describe(commit) for commit in blame.commits[:_MOST_LISTED]]
    if not commits:
        return printable(f"No verdict: {blame.doubt}")
    verdict = f"Brought in by {commits[0]}"
    if blame.doubt:
        heading = f"Brought in by one of {len(blame.commits):,} commits, as {blame.doubt}"
        verdict = _lines(heading, commits, len(blame.commits))
    return f"{finding_text(blame.finding)}\n\n{printable(verdict)}"
