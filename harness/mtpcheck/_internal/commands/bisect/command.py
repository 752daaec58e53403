"""Runs `mtpcheck bisect`: resolves the FINDING argument, bisects, and describes the outcome."""

import re
import tempfile
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from mtpcheck._internal.commands.bisect.probes import LawProbe, Probe, SourceProbe
from mtpcheck._internal.commands.bisect.search import Bisector, Blame
from mtpcheck._internal.commands.git import Repository
from mtpcheck._internal.commands.replay import with_other_side
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.report.progress import Progress
from mtpcheck._internal.report.text import count, finding_text, location_of, printable
from mtpcheck._internal.results import replay as replay_module
from mtpcheck._internal.results import result_file
from mtpcheck._internal.results.model import SOURCE_CHECKS, Finding
from mtpcheck._internal.results.records import read_versioned

_MAX_LISTED = 20


@dataclass(frozen=True)
class BisectRequest:
    """The arguments of the command."""

    finding: str  # PATH:LINE at the bad commit, a replay file or a result
    good: str
    bad: str
    repository: Path
    match: str = ""
    python: str | None = None
    timeout: float = 60.0


def run_bisect(request: BisectRequest, progress: Progress) -> tuple[str, int]:
    """Bisect, and return the text to print and the exit status."""
    try:
        repository = Repository(request.repository)
    except UsageError as error:
        raise UsageError(f"{error}. Name the engine's repository with --repo.") from None
    requested_good, bad = repository.resolve(request.good), repository.resolve(request.bad)
    good = repository.merge_base(requested_good, bad)
    if good == bad:
        raise UsageError(f"BAD, {request.bad}, is not later than GOOD, {request.good}")
    if good != requested_good:
        progress.say(f"{request.good} is on another branch; starting where it forked, {good[:9]}")
    with tempfile.TemporaryDirectory(prefix="mtpcheck-bisect-") as scratch:
        try:
            folder = Path(scratch).resolve()
            probe, finding = _resolve_finding(request, repository, bad, folder, progress)
            blame = Bisector(repository, probe, progress).blame(good, bad, finding)
        finally:
            progress.clear()
    return _describe_blame(blame, repository), 3 if blame.inconclusive_reason else 0


def _resolve_finding(
    request: BisectRequest, repository: Repository, bad: str, scratch: Path, progress: Progress
) -> tuple[Probe, Finding]:
    """Return the finding that the FINDING argument names, and a probe that can test for it."""
    file = Path(request.finding)
    if location := re.fullmatch(r"(?P<path>.+\.py):(?P<line>\d+)", request.finding):
        probe = SourceProbe(repository, scratch)
        path = _repository_path(location["path"], repository.files(bad), bad)
        in_file = probe.findings_in(bad, path)
        on_line = [finding for finding in in_file if finding.line == int(location["line"])]
        if not on_line:
            others = _list_findings(in_file, "The file has:") if in_file else ""
            raise UsageError(f"{bad[:9]} has no source finding at {request.finding}. {others}")
        return probe, _select_finding(on_line, request.match)
    file = file / "result.json" if file.is_dir() else file
    newest = max(result_file.SCHEMA, replay_module.SCHEMA)
    if "scenario" not in read_versioned(file, "result or replay file", newest):
        finding = _select_finding(result_file.load_run(file).findings, request.match)
        if finding.check in SOURCE_CHECKS and finding.path:
            finding = _with_repository_paths(finding, repository.files(bad), bad)
            return SourceProbe(repository, scratch), finding
        if finding.replay is None:
            raise UsageError(f"{_title(finding)} has no replay file, so no commit can be tested")
        file = file.parent / finding.replay
    replay = with_other_side(replay_module.load_replay(file), None, say=progress.say)
    law = LawProbe(repository, scratch, bad, replay, request.python, request.timeout, progress.say)
    return law, replay.finding


def _select_finding(findings: list[Finding], match: str) -> Finding:
    """Return the only finding whose title contains `match`. Otherwise raise a UsageError."""
    matches = [finding for finding in findings if match in _title(finding)]
    if len(matches) == 1:
        return matches[0]
    if not findings:
        raise UsageError("the result has no finding")
    problem = f"{count(len(matches), 'finding')} with {match!r}" if match else "several findings"
    heading = f"{problem}; give --match a part of one of these:"
    raise UsageError(_list_findings(matches or findings, heading))


def _title(finding: Finding) -> str:
    words = (f"{finding.check}/{finding.rule}", location_of(finding), finding.subject)
    return " ".join(filter(None, words))


def _list_findings(findings: list[Finding], heading: str) -> str:
    titles = [_title(finding) for finding in findings[:_MAX_LISTED]]
    return _truncated_list(heading, titles, len(findings))


def _truncated_list(heading: str, shown: list[str], total: int) -> str:
    lines = [heading, *shown]
    if total > len(shown):
        lines.append(f"and {total - len(shown):,} more")
    return "\n  ".join(lines)


def _repository_path(path: str, files: Collection[str], commit: str) -> str:
    """Return the path of a finding's file from the top of the repository.

    A finding's own path is relative to the folder that was checked, which may be a subfolder.
    """
    path = path.removeprefix("./")
    matches = [path] if path in files else [file for file in files if file.endswith(f"/{path}")]
    if not matches:
        raise UsageError(f"{commit[:9]} has no {path}")
    if len(matches) > 1:
        raise UsageError(f"{commit[:9]} has several files named {path}: {', '.join(matches[:5])}")
    return matches[0]


def _with_repository_paths(finding: Finding, files: Collection[str], commit: str) -> Finding:
    """Make the paths of a finding and of its notes start at the top of the repository."""
    assert finding.path is not None
    path = _repository_path(finding.path, files, commit)
    prefix = path.removesuffix(finding.path)
    notes = tuple(replace(note, path=note.path and prefix + note.path) for note in finding.notes)
    return replace(finding, path=path, notes=notes)


def _describe_blame(blame: Blame, repository: Repository) -> str:
    commits = [repository.describe(commit) for commit in blame.commits[:_MAX_LISTED]]
    if not commits:
        return printable(f"No verdict: {blame.inconclusive_reason}")
    verdict = f"Brought in by {commits[0]}"
    if blame.inconclusive_reason:
        reason = blame.inconclusive_reason
        heading = f"Brought in by one of {len(blame.commits):,} commits, as {reason}"
        verdict = _truncated_list(heading, commits, len(blame.commits))
    return f"{finding_text(blame.finding)}\n\n{printable(verdict)}"
