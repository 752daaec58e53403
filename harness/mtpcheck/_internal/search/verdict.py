"""Decides a law's verdict. A pass must be earned, by enough scenarios that reached enough."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from mtpcheck._internal.results.judgement import MIN_JUDGED_SHARE, Count, Coverage, Judgement
from mtpcheck._internal.results.model import BLOCKED, CheckResult, Mixes, Note, Verdict
from mtpcheck._internal.search.plans.mixes import Combination, FeatureSpace, Mix, describe
from mtpcheck._internal.search.profiles import MIN_CASES
from mtpcheck._internal.search.search import Search

_MAX_NAMED_IN_A_REASON = 5
_COMBINATIONS_BY_STRENGTH = {1: "values", 2: "pairs", 3: "triples"}


@dataclass
class Blocked:
    """What known bugs keep a law from reaching. It is named, and does not withhold a pass."""

    combinations: Collection[Combination] = ()
    #: Names from `Coverage.required` and `Coverage.counted`.
    requirements: Collection[str] = ()


def unmet_requirements(judgements: Collection[Judgement], coverage: Coverage) -> list[str]:
    """Name what had to be put to the test and was not, and what was judged too seldom."""
    judged = {name for judgement in judgements for name in judgement.judged}
    counts = _counts(judgements, coverage)
    return [
        *(name for name in coverage.required if name not in judged),
        *(name for name, n in counts.items() if n.judged < MIN_JUDGED_SHARE * max(n.total, 1)),
    ]


def verdict_of(
    law: str,
    search: Search,
    coverage: Coverage,
    features: FeatureSpace | None,
    stopped: str | None,
    blocked: Blocked | None = None,
    min_cases: int | None = None,
) -> CheckResult:
    """`stopped` is the reason why the search ended early, if it did."""
    judgements = list(search.judgements.values())
    judged = {name for judgement in judgements for name in judgement.judged}
    blocked, unmet = blocked or Blocked(), unmet_requirements(judgements, coverage)
    out_of_reach = [name for name in unmet if name in blocked.requirements]
    missing = [name for name in unmet if name in coverage.required and name not in out_of_reach]
    notes, table = list(coverage.notes), None
    if unseen := [name for name in coverage.expected if name not in judged]:
        notes.append(Note("not reached", ", ".join(unseen)))
    if features:
        mixes = [judgement.mix for judgement in judgements]
        wanted, absent = len(features.combinations()), features.missing_from(mixes)
        covered = (
            f"{wanted - len(absent)} of {wanted} {_COMBINATIONS_BY_STRENGTH[features.strength]}"
        )
        notes.append(Note("mixes", f"{covered} of {', '.join(features.values)}"))
        missing += sorted(map(describe, absent.difference(blocked.combinations)))
        out_of_reach += sorted(map(describe, absent.intersection(blocked.combinations)))
        table = _cases_by_pair(features.values, mixes)
    if out_of_reach:
        notes.insert(
            0, Note(BLOCKED, f"{_some_of(out_of_reach)}: known bugs keep it from a verdict")
        )
    counts = _counts(judgements, coverage)
    notes += [Note(f"{name} judged", _describe_count(count)) for name, count in counts.items()]
    notes += _extremes("sensitivity", min, (j.sensitivity for j in judgements))
    notes += _extremes("lossy by design", max, (j.lossy_by_design for j in judgements))
    doubts = sorted({doubt for judgement in judgements for doubt in judgement.doubts})
    notes += [Note("in doubt", doubt) for doubt in doubts]

    too_few = {name: n for name, n in counts.items() if name in unmet and name not in out_of_reach}
    needed = MIN_CASES[law] if min_cases is None else min_cases
    reason = (
        stopped or _why_no_pass(needed, judgements, doubts, missing) or _too_few_judged(too_few)
    )
    verdict: Verdict = "not-run" if stopped else "inconclusive" if reason else "pass"
    if any(witness.finding.severity == "error" for witness in search.witnesses):
        verdict = "fail"
    return CheckResult(law, verdict, reason, len(judgements), notes=tuple(notes), mixes=table)


def _why_no_pass(
    min_cases: int, judgements: Sequence[Judgement], doubts: Sequence[str], missing: Sequence[str]
) -> str | None:
    if doubts:
        return doubts[0] if len(doubts) == 1 else f"{doubts[0]}, and {len(doubts) - 1} more such"
    if len(judgements) < min_cases:
        return f"{len(judgements)} cases; a pass needs {min_cases}"
    return f"no scenario reached {_some_of(missing)}" if missing else None


def _some_of(names: Sequence[str]) -> str:
    named, unnamed = "; ".join(names[:_MAX_NAMED_IN_A_REASON]), len(names) - _MAX_NAMED_IN_A_REASON
    return f"{named}, and {unnamed} more" if unnamed > 0 else named


def _counts(judgements: Collection[Judgement], coverage: Coverage) -> dict[str, Count]:
    return {
        name: Count.sum(j.counts[name] for j in judgements if name in j.counts)
        for name in coverage.counted
    }


def _too_few_judged(counts: Mapping[str, Count]) -> str | None:
    shares = " and ".join(f"{_percent(count)} of the {name}" for name, count in counts.items())
    return f"{shares} were judged; a pass needs {MIN_JUDGED_SHARE:.0%}" if counts else None


def _describe_count(count: Count) -> str:
    skipped = sorted(count.skipped.items(), key=lambda item: (-item[1], item[0]))
    parts = [f"{_percent(count)} ({count.judged} of {count.total})"]
    return "; ".join(parts + [f"{number} skipped {reason}" for reason, number in skipped])


def _percent(count: Count) -> str:
    """Round down, so that a share just short of a threshold does not read as the threshold."""
    return f"{1000 * count.judged // max(count.total, 1) / 10:g}%"


def _extremes(
    label: str, pick: Callable[[list[float]], float], figures: Iterable[Mapping[str, float]]
) -> list[Note]:
    """Make a note of the least or greatest value of each figure, the shortest name first."""
    pairs = [(value, name) for of_scenario in figures for name, value in of_scenario.items()]
    values: dict[str, list[float]] = {}
    for value, name in sorted(pairs, reverse=pick is min):
        values.setdefault(name, []).append(value)
    return [Note(label, f"{name}: {pick(values[name]):.3f}") for name in sorted(values, key=len)]


def _cases_by_pair(features: Mapping[str, Sequence[int]], mixes: Sequence[Mix]) -> Mixes:
    values = [(name, value) for name in features for value in features[name]]
    having = [{n for n, mix in enumerate(mixes) if mix.get(name) == v} for name, v in values]
    cases = tuple(tuple(len(first & second) for second in having) for first in having)
    return Mixes(tuple(f"{name}={value}" for name, value in values), cases)
