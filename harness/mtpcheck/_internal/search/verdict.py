"""From a search to a verdict. A pass is earned: by enough cases, which reach enough."""

from collections.abc import Mapping, Sequence

from mtpcheck._internal.results.model import CheckResult, Mixes, Note, Verdict
from mtpcheck._internal.search.laws import LAWS
from mtpcheck._internal.search.plans.mixes import Mix, combinations_of, describe, held_by
from mtpcheck._internal.search.search import Search
from mtpcheck._internal.worker.laws.base import Reach

_MOST_NAMED = 5
_SIZES = {1: "values", 2: "pairs", 3: "triples"}


def verdict_of(
    law: str, search: Search, reach: Reach, strength: int, stopped: str | None
) -> CheckResult:
    judgements, least = list(search.judgements.values()), LAWS[law].least
    judged = {name for judgement in judgements for name in judgement.judged}
    missing = [name for name in reach.required if name not in judged]
    notes = list(reach.notes)
    if unseen := [name for name in reach.expected if name not in judged]:
        notes.append(Note("not reached", ", ".join(unseen)))
    if features := reach.choices.get("features"):
        wanted = combinations_of(features, strength, reach.choices.get("excludes", ()))
        absent = wanted - held_by((judgement.mix for judgement in judgements), strength)
        covered = f"{len(wanted) - len(absent)} of {len(wanted)} {_SIZES[strength]}"
        notes.append(Note("mixes", f"{covered} of {', '.join(features)}"))
        missing += sorted(map(describe, absent))
    limits = sorted((value, name) for j in judgements for name, value in j.limits.items())
    best = {name: value for value, name in reversed(limits)}
    notes += [Note("sensitivity", f"{name}: {best[name]:.3f}") for name in sorted(best, key=len)]
    losses = sorted((value, name) for j in judgements for name, value in j.losses.items())
    worst = {name: value for value, name in losses}
    notes += [Note("lossy by design", f"{n}: {worst[n]:.3f}") for n in sorted(worst, key=len)]
    doubts = sorted({doubt for judgement in judgements for doubt in judgement.doubts})
    notes += [Note("in doubt", doubt) for doubt in doubts]

    reason = stopped
    if not reason and doubts:
        reason = doubts[0] + f", and {len(doubts) - 1} more such" * (len(doubts) > 1)
    if not reason and len(judgements) < least:
        reason = f"{len(judgements)} cases; a pass needs {least}"
    elif not reason and missing:
        more = f", and {len(missing) - _MOST_NAMED} more" * (len(missing) > _MOST_NAMED)
        reason = f"no scenario reached {'; '.join(missing[:_MOST_NAMED])}{more}"
    verdict: Verdict = "not-run" if stopped else "inconclusive" if reason else "pass"
    if any(witness.finding.severity == "error" for witness in search.witnesses):
        verdict = "fail"
    mixes = _pairs(features, [judgement.mix for judgement in judgements]) if features else None
    return CheckResult(law, verdict, reason, len(judgements), notes=tuple(notes), mixes=mixes)


def _pairs(features: Mapping[str, Sequence[int]], mixes: Sequence[Mix]) -> Mixes:
    values = [(name, value) for name in features for value in features[name]]
    having = [{n for n, mix in enumerate(mixes) if mix.get(name) == v} for name, v in values]
    cases = tuple(tuple(len(first & second) for second in having) for first in having)
    return Mixes(tuple(f"{name}={value}" for name, value in values), cases)
