"""Decides which stored runs belong together, and merges them.

Runs of the same code in the same night are shards: parts of one run that was split by check or by
seed. Runs of the same engine from other nights are that run's history. Results do not say which
they are, so it is inferred from the engine, the commit, the checks and the start times.
"""

from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from datetime import datetime, timedelta, timezone
from functools import reduce
from pathlib import PurePath

from mtpcheck._internal.results.baseline import is_known
from mtpcheck._internal.results.changes import PROFILE_DEPTH, finding_key
from mtpcheck._internal.results.merged_gates import merge_gates
from mtpcheck._internal.results.model import (
    SOURCE_CHECKS,
    CheckResult,
    EngineInfo,
    Finding,
    Mixes,
    ModelResult,
    Run,
    Unreached,
)

#: Runs that start further apart than this belong to different nights.
_ONE_NIGHT = timedelta(hours=12)
_VERDICTS_WORST_FIRST = ("fail", "not-run", "inconclusive", "pass")


def same_setup(first: Run, second: Run) -> bool:
    """Whether two runs have the same engine, arguments, model and device, at any commit."""
    a, b = first.engine, second.engine
    if a is None or b is None:
        return False
    return (
        a.name == b.name
        and a.args == b.args
        and PurePath(a.model or "").name == PurePath(b.model or "").name
        and _equal_or_unknown(a.device, b.device)
    )


def same_suite(first: Run, second: Run) -> bool:
    """Whether two runs have no engine and ran the same checks, as two runs of the GPU tests do."""
    return first.engine is second.engine is None and _check_names(first) == _check_names(second)


def same_code(first: Run, second: Run) -> bool:
    """Whether two runs have the same setup, and also checked the same source code."""
    a, b = first.engine, second.engine
    if a is None or b is None:
        return False
    if not same_setup(first, second) or not _equal_or_unknown(a.version, b.version):
        return False
    return (a.commit, a.edited) == (b.commit, b.edited) if a.commit else a.root == b.root


def start_time(run: Run) -> datetime | None:
    """When the run started, if it says. A time without a zone is taken to be UTC."""
    try:
        time = datetime.fromisoformat(run.started or "")
    except ValueError:
        return None
    return time if time.tzinfo else time.replace(tzinfo=timezone.utc)


def is_superseded(run: Run, others: Iterable[Run]) -> bool:
    """Whether newer runs among `others` make this one history.

    They do if the same engine or suite ran in a later night, or if later runs in the same night
    repeated all of this run's checks with the same code, seed and profile.
    """
    if (start := start_time(run)) is None:
        return False
    repeated_checks: set[str] = set()
    for other in others:
        delay = (start_time(other) or start) - start
        if delay > _ONE_NIGHT and same_suite(run, other):
            return True
        if delay <= timedelta(0) or not same_setup(run, other) or (run.faults and not other.faults):
            continue
        if delay > _ONE_NIGHT:
            return True
        if same_code(run, other) and (run.seed, run.profile) == (other.seed, other.profile):
            repeated_checks |= _check_names(other)
    return bool(repeated_checks) and _check_names(run) <= repeated_checks


def group_shards(runs: Iterable[Run]) -> list[list[Run]]:
    """Group the runs that checked the same code, and were not held against different revisions."""
    groups: list[list[Run]] = []
    for run in runs:
        group = next((g for g in groups if all(_can_merge(run, shard) for shard in g)), None)
        if group is None:
            groups.append([run])
        else:
            group.append(run)
    return groups


def merge_by_night(runs: Iterable[Run]) -> list[Run]:
    """Merge consecutive past runs of one engine that ran different checks in the same night."""
    nights: list[Run] = []
    for run in runs:
        if nights and _is_shard_of(run, nights[-1]):
            nights[-1] = merge_shards([nights[-1], run])
        else:
            nights.append(run)
    return nights


def merge_shards(shards: Sequence[Run]) -> Run:
    """Merge shards into one run, in which each check has the worst verdict that any shard gave."""
    if len(shards) == 1:
        return shards[0]
    checks: dict[str, CheckResult] = {}
    findings: list[Finding] = []
    for shard in shards:
        for check in shard.checks:
            previous = checks.get(check.check)
            checks[check.check] = _merge_checks(previous, check) if previous else check
        seen = {_identity(finding): number for number, finding in enumerate(findings)}
        for finding in shard.findings:
            if (number := seen.get(_identity(finding))) is None:
                findings.append(finding)
            else:
                findings[number] = findings[number].on_models(finding.models)
    allowed_skips = {name for shard in shards for name in shard.allowed_skips}
    # One shard's --allow-skip does not excuse the skip of another shard.
    forbidden_skips = {
        check.check
        for shard in shards
        for check in shard.undecided
        if check.check not in shard.allowed_skips
    }
    profiles = [shard.profile for shard in shards if shard.profile]
    # The source checks use no seed. Laws that ran with several seeds leave the run without one.
    searches = [shard for shard in shards if not _check_names(shard) <= set(SOURCE_CHECKS)]
    seeds = {shard.seed for shard in searches or shards}
    left_out = dict.fromkeys(name for shard in shards for name in shard.not_selected)
    return Run(
        checks=list(checks.values()),
        findings=findings,
        stats=max((shard.stats for shard in shards), key=lambda stats: stats.get("call_sites", 0)),
        engine=reduce(_merge_engine_info, (shard.engine for shard in shards)),
        unreached=_unreached_by_all(shards),
        faults=list({fault.name: fault for shard in shards for fault in shard.faults}.values()),
        seed=seeds.pop() if len(seeds) == 1 else None,
        profile=min(profiles, key=lambda name: PROFILE_DEPTH.get(name, 0), default=None),
        started=min((shard.started for shard in shards if shard.started), default=None),
        interrupted=any(shard.interrupted for shard in shards),
        allowed_skips=tuple(sorted(allowed_skips - forbidden_skips)),
        measurements=list({m.workload: m for shard in shards for m in shard.measurements}.values()),
        gate=merge_gates(shards),
        not_selected=tuple(name for name in left_out if name not in checks),
    )


def _can_merge(first: Run, second: Run) -> bool:
    revisions = (run.gate.commit if run.gate else None for run in (first, second))
    return same_code(first, second) and _equal_or_unknown(*revisions)


def _identity(finding: Finding) -> tuple[object, ...]:
    """A finding that one shard excuses must not stand for one that another shard does not."""
    return finding_key(finding), finding.severity, is_known(finding)


def _equal_or_unknown(first: str | None, second: str | None) -> bool:
    """Compare two facts that a run may lack, as a run of source checks lacks a device."""
    return first is None or second is None or first == second


def _check_names(run: Run) -> set[str]:
    return {check.check for check in run.checks}


def _is_shard_of(run: Run, night: Run) -> bool:
    first, second = start_time(night), start_time(run)
    same_night = first is not None and second is not None and abs(second - first) <= _ONE_NIGHT
    return (
        same_night and _can_merge(night, run) and _check_names(night).isdisjoint(_check_names(run))
    )


def _merge_checks(first: CheckResult, second: CheckResult) -> CheckResult:
    mixes = first.mixes or second.mixes
    if first.mixes and second.mixes and first.mixes.values == second.mixes.values:
        row_pairs = zip(first.mixes.cases, second.mixes.cases, strict=False)
        sums = tuple(tuple(map(sum, zip(*rows, strict=False))) for rows in row_pairs)
        mixes = Mixes(first.mixes.values, sums)
    return CheckResult(
        check=first.check,
        verdict=min(first.verdict, second.verdict, key=_VERDICTS_WORST_FIRST.index),
        reason="; ".join(dict.fromkeys(filter(None, (first.reason, second.reason)))) or None,
        cases=first.cases + second.cases,
        seconds=round(first.seconds + second.seconds, 2),
        notes=tuple(dict.fromkeys((*first.notes, *second.notes))),
        mixes=mixes,
        models=_merge_models((*first.models, *second.models)),
    )


def _merge_models(results: Iterable[ModelResult]) -> tuple[ModelResult, ...]:
    """A model has failed if it did in any shard, and otherwise has run if it did in any."""
    merged: dict[str, ModelResult] = {}
    for result in results:
        if earlier := merged.get(result.name):
            shown = max(earlier, result, key=lambda r: (r.verdict == "fail", r.verdict == "pass"))
            seconds = round(earlier.seconds + result.seconds, 2)
            merged[result.name] = replace(
                shown, cases=earlier.cases + result.cases, seconds=seconds
            )
        else:
            merged[result.name] = result
    return tuple(merged.values())


def _merge_engine_info(first: EngineInfo | None, second: EngineInfo | None) -> EngineInfo | None:
    """Fill the empty fields of `first` from `second`."""
    if first is None or second is None:
        return first or second
    empty = [field.name for field in fields(first) if not getattr(first, field.name)]
    return replace(first, **{name: getattr(second, name) for name in empty})


def _unreached_by_all(shards: Sequence[Run]) -> list[Unreached]:
    """The lines of each file that none of the shards reached."""
    files: dict[str, Unreached] = {}
    for shard in shards:
        for file in shard.unreached:
            merged = files.get(file.path, file)
            lines = set(file.lines) & set(merged.lines)
            reached = {*file.reached, *merged.reached}
            calls = tuple(call for call in file.calls if call.line in lines)
            files[file.path] = replace(
                file, lines=tuple(sorted(lines)), calls=calls, reached=tuple(sorted(reached))
            )
    return list(files.values())
