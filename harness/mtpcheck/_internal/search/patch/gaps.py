"""Groups the changed lines that did not run, whatever the file's language."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from mtpcheck._internal.results.model import ChangedFile, UnreachedChange

_LONGEST_GUARD = 300


def changed_file(path: str, lines: Sequence[int], missed: Sequence[UnreachedChange]) -> ChangedFile:
    """Join the neighbouring gaps that have the same cause.

    `missed` has a gap for each of the sorted `lines` that did not run.
    """
    following = dict(pairwise(lines))
    gaps: list[UnreachedChange] = []
    for gap in missed:
        is_next = bool(gaps) and following[gaps[-1].last] == gap.first
        if is_next and gap == replace(gaps[-1], first=gap.first, last=gap.last):
            gaps[-1] = replace(gaps[-1], last=gap.last)
        else:
            gaps.append(gap)
    unreached = tuple(gap.first for gap in missed)
    return ChangedFile(path, tuple(sorted(set(lines) - set(unreached))), unreached, tuple(gaps))


def shortened(guard: str) -> str:
    return guard if len(guard) <= _LONGEST_GUARD else f"{guard[:_LONGEST_GUARD]}..."
