"""Merges what the shards of one run say about their gate: known findings, and patch coverage."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby

from mtpcheck._internal.results.changes import FindingKey, finding_key
from mtpcheck._internal.results.model import ChangedFile, Finding, Gate, Run, UnreachedChange


def merge_gates(shards: Sequence[Run]) -> Gate | None:
    """Merge the shards' gates. A finding that any shard still has is neither fixed nor in doubt."""
    gated = [(shard, shard.gate) for shard in shards if shard.gate]
    if not gated:
        return None
    gates = [gate for _, gate in gated]
    listed = {finding_key(finding) for shard in shards for finding in shard.findings}
    fixed = _not_yet_listed((finding for gate in gates for finding in gate.fixed), listed)
    # Of a check that another shard ran, only that shard can say what it did not recheck.
    ran = {check.check for shard, _ in gated for check in shard.checks}
    doubted = (
        finding
        for shard, gate in gated
        for finding in gate.not_rechecked
        if finding.check not in ran or any(check.check == finding.check for check in shard.checks)
    )
    files: dict[str, list[ChangedFile]] = {}
    for gate in gates:
        for file in gate.patch:
            files.setdefault(file.path, []).append(file)
    return Gate(
        since=next((gate.since for gate in gates if gate.since), None),
        commit=next((gate.commit for gate in gates if gate.commit), None),
        baseline=", ".join(dict.fromkeys(gate.baseline for gate in gates if gate.baseline)) or None,
        fixed=fixed,
        not_rechecked=_not_yet_listed(doubted, listed),
        patch=tuple(map(_merge_file, files.values())),
    )


def _not_yet_listed(findings: Iterable[Finding], listed: set[FindingKey]) -> tuple[Finding, ...]:
    """Return the findings whose keys are not in `listed`, each once, and add their keys to it."""
    kept = []
    for finding in findings:
        if finding_key(finding) not in listed:
            listed.add(finding_key(finding))
            kept.append(finding)
    return tuple(kept)


def _merge_file(by_shard: Sequence[ChangedFile]) -> ChangedFile:
    """A line is reached if any shard reached it, and a file is measured if any measured it."""
    measured = [file for file in by_shard if not file.unmeasured]
    if not measured:
        return by_shard[0]
    reached = {line for file in measured for line in file.reached}
    unreached = {line for file in measured for line in file.unreached} - reached
    # The narrowest gap is that of the shard that came closest, so its guard is the one to show.
    candidates = sorted(
        (gap for file in measured for gap in file.gaps),
        key=lambda gap: (gap.last - gap.first, -(gap.guard_line or 0)),
    )

    def gap_of(line: int) -> UnreachedChange | None:
        around = (gap for gap in candidates if gap.first <= line <= gap.last)
        return None if line in reached else next(around, None)

    gaps = []
    for gap, group in groupby(sorted(reached | unreached), gap_of):
        lines = list(group)
        if gap:
            gaps.append(replace(gap, first=lines[0], last=lines[-1]))
    return replace(
        measured[0],
        reached=tuple(sorted(reached)),
        unreached=tuple(sorted(unreached)),
        gaps=tuple(gaps),
    )
