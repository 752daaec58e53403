"""Decides whether a change has lowered the acceptance of drafts.

A broken drafter leaves the output right, and may agree with itself in every scenario. So the same
greedy requests run before and after the change, and their rounds are compared. Two rounds that
start at the same place of the same request had the same tokens to draft from.
"""

from collections.abc import Mapping, Sequence
from math import comb

from mtpcheck._internal.results.model import NO_ROUND, Finding, Note

#: The chance with which drafts that only differ, and are no worse, would be called worse.
_FALSE_ALARM_RATE = 0.01


def compare_acceptance(
    before: Mapping[str, str], after: Mapping[str, str], earlier: str
) -> list[Finding]:
    """Compare the `rounds` of two measurements. `earlier` says where the first is from."""
    same_output = sorted(before.keys() & after.keys())
    drop = _drop([before[key] for key in same_output], [after[key] for key in same_output], earlier)
    findings = [drop] if drop else []
    if changed := len(after) - len(same_output):
        message = (
            f"{changed} of {len(after)} greedy requests have other tokens than {earlier}, so their "
            "acceptance is not compared. A fix, or other arithmetic in the model, can cause this."
        )
        findings.append(
            Finding("decoding", "output-changed", "warning", message, subject="token_ids")
        )
    return findings


def _drop(before: Sequence[str], after: Sequence[str], earlier: str) -> Finding | None:
    """Run a one-sided sign test on the rounds that both measurements have."""
    pairs = [
        (int(old), int(new))
        for old_request, new_request in zip(before, after, strict=True)
        for old, new in zip(old_request, new_request, strict=False)
        if NO_ROUND not in (old, new)
    ]
    fewer, more = sum(new < old for old, new in pairs), sum(new > old for old, new in pairs)
    chance = sum(comb(fewer + more, n) for n in range(more + 1)) / 2 ** (fewer + more)
    if fewer <= more:
        return None
    is_certain = chance <= _FALSE_ALARM_RATE
    first_lost = min(new for old, new in pairs if new < old) + 1
    message = (
        f"Fewer drafts are accepted than {earlier}: fewer in {fewer} of {len(pairs)} rounds that "
        f"start from the same tokens, and more in {more}. "
        f"The loss begins at draft {first_lost}."
    )
    notes = [Note("before", _per_round(before)), Note("now", _per_round(after))]
    if not is_certain:
        notes.append(Note("unsure", "so few rounds differ that near ties could explain it"))
    return Finding(
        "decoding",
        "acceptance-drop",
        "error" if is_certain else "warning",
        message,
        subject="num_accepted",
        notes=tuple(notes),
    )


def _per_round(rounds: Sequence[str]) -> str:
    counts = [int(count) for request in rounds for count in request if count != NO_ROUND]
    return f"{sum(counts) / len(counts):.2f} accepted drafts a round"
