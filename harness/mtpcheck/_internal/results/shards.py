"""Which runs are parts of one, and which are earlier nights of it."""

from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from datetime import UTC, datetime, timedelta
from functools import reduce
from pathlib import PurePath

from mtpcheck._internal.results.changes import DEPTH, identity
from mtpcheck._internal.results.model import CheckResult, EngineInfo, Finding, Mixes, Run, Unreached

_ONE_NIGHT = timedelta(hours=12)
_WORST_FIRST = ("fail", "not-run", "inconclusive", "pass")


def same_setup(first: Run, second: Run) -> bool:
    """Whether two runs are of one engine on one device and model, at whatever commit."""
    a, b = first.engine, second.engine
    if a is None or b is None:
        return False
    models = [PurePath(each.model or "").name for each in (a, b)]
    return (a.name, a.args, models[0]) == (b.name, b.args, models[1]) and _fit(a.device, b.device)


def same_suite(first: Run, second: Run) -> bool:
    """Whether two runs are of the same tests, which belong to no engine."""
    return first.engine is second.engine is None and _names(first) == _names(second)


def same_code(first: Run, second: Run) -> bool:
    a, b = first.engine, second.engine
    if a is None or b is None or not same_setup(first, second) or not _fit(a.version, b.version):
        return False
    return (a.commit, a.edited) == (b.commit, b.edited) if a.commit else a.root == b.root


def started_at(run: Run) -> datetime | None:
    try:
        time = datetime.fromisoformat(run.started or "")
    except ValueError:
        return None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def is_superseded(run: Run, others: Iterable[Run]) -> bool:
    """Whether the engine has run in a later night, or has since repeated all that this run did."""
    if (start := started_at(run)) is None:
        return False
    repeated: set[str] = set()
    for other in others:
        later = (started_at(other) or start) - start
        if later > _ONE_NIGHT and same_suite(run, other):
            return True
        if later <= timedelta(0) or not same_setup(run, other) or (run.faults and not other.faults):
            continue
        if later > _ONE_NIGHT:
            return True
        if same_code(run, other) and (run.seed, run.profile) == (other.seed, other.profile):
            repeated |= _names(other)
    return bool(repeated) and _names(run) <= repeated


def shards_of(runs: Iterable[Run]) -> list[list[Run]]:
    """The runs in groups, one for each copy of an engine."""
    groups: list[list[Run]] = []
    for run in runs:
        group = next((g for g in groups if all(same_code(run, each) for each in g)), None)
        if group is None:
            groups.append(group := [])
        group.append(run)
    return groups


def nights_of(runs: Iterable[Run]) -> list[Run]:
    """Past runs of one engine, with neighbours joined that ran other checks in one night."""
    nights: list[Run] = []
    for run in runs:
        if nights and _continues(nights[-1], run):
            run = merged([nights.pop(), run])
        nights.append(run)
    return nights


def merged(shards: Sequence[Run]) -> Run:
    """One run that is no better than any of its shards."""
    if len(shards) == 1:
        return shards[0]
    checks: dict[str, CheckResult] = {}
    findings: list[Finding] = []
    for shard in shards:
        for check in shard.checks:
            old = checks.get(check.check)
            checks[check.check] = _joined(old, check) if old else check
        seen = {(identity(finding), finding.severity) for finding in findings}
        findings += [f for f in shard.findings if (identity(f), f.severity) not in seen]
    refused = {c.check for s in shards for c in s.undecided if c.check not in s.allowed_skips}
    profiles = [shard.profile for shard in shards if shard.profile]
    return Run(
        list(checks.values()),
        findings,
        max((shard.stats for shard in shards), key=lambda stats: stats.get("call_sites", 0)),
        reduce(_completed, (shard.engine for shard in shards)),
        _unreached_by_all(shards),
        list({fault.name: fault for shard in shards for fault in shard.faults}.values()),
        profile=min(profiles, key=lambda name: DEPTH.get(name, 0), default=None),
        started=min((shard.started for shard in shards if shard.started), default=None),
        interrupted=any(shard.interrupted for shard in shards),
        allowed_skips=tuple(sorted({n for s in shards for n in s.allowed_skips} - refused)),
        measurements=list({m.workload: m for s in shards for m in s.measurements}.values()),
    )


def _fit(first: str | None, second: str | None) -> bool:
    """A run of source checks alone never learns the engine's version or device."""
    return first is None or second is None or first == second


def _names(run: Run) -> set[str]:
    return {check.check for check in run.checks}


def _continues(night: Run, run: Run) -> bool:
    first, second = started_at(night), started_at(run)
    near = first is not None and second is not None and abs(second - first) <= _ONE_NIGHT
    return near and same_code(night, run) and not _names(night) & _names(run)


def _joined(first: CheckResult, second: CheckResult) -> CheckResult:
    mixes = first.mixes or second.mixes
    if first.mixes and second.mixes and first.mixes.values == second.mixes.values:
        rows = zip(first.mixes.cases, second.mixes.cases, strict=False)
        sums = tuple(tuple(map(sum, zip(*pair, strict=False))) for pair in rows)
        mixes = Mixes(first.mixes.values, sums)
    return CheckResult(
        first.check,
        min(first.verdict, second.verdict, key=_WORST_FIRST.index),
        "; ".join(dict.fromkeys(filter(None, (first.reason, second.reason)))) or None,
        first.cases + second.cases,
        round(first.seconds + second.seconds, 2),
        tuple(dict.fromkeys((*first.notes, *second.notes))),
        mixes,
    )


def _completed(first: EngineInfo | None, second: EngineInfo | None) -> EngineInfo | None:
    if first is None or second is None:
        return first or second
    names = [field.name for field in fields(first) if not getattr(first, field.name)]
    return replace(first, **{name: getattr(second, name) for name in names})


def _unreached_by_all(shards: Sequence[Run]) -> list[Unreached]:
    files: dict[str, Unreached] = {}
    for file in (file for shard in shards for file in shard.unreached):
        left = set(file.lines) & set(files.get(file.path, file).lines)
        calls = tuple(call for call in file.calls if call.line in left)
        files[file.path] = replace(file, lines=tuple(sorted(left)), calls=calls)
    return list(files.values())
