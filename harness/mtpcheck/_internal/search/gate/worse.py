"""Compares one scenario's findings with the failures that the same scenario had before."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mtpcheck._internal.results.kernel_faults import names_its_cause
from mtpcheck._internal.results.law_record import Failure
from mtpcheck._internal.results.model import Finding

_IDENTIFIER = re.compile(r"[A-Za-z_]\w*")
#: These laws name a field or a class of the engine's in a subject. The others use their own words.
_LAWS_WITH_ENGINE_NAMES = ("batch", "metadata")

#: Returns the identifiers in the source that a finding points at.
Identifiers = Callable[[Finding], frozenset[str]]


@dataclass
class Difference:
    """How a scenario's findings differ from its earlier failures."""

    #: The findings that the scenario had before too, each with the failure that it was then.
    same: dict[Finding, Failure] = field(default_factory=dict)
    #: The findings that it did not have, or that now come sooner.
    worse: list[Finding] = field(default_factory=list)
    #: The earlier failures that are gone, or that now come later.
    improved: list[Failure] = field(default_factory=list)


def difference(
    findings: Sequence[Finding], earlier: Sequence[Failure], identifiers: Identifiers
) -> Difference:
    """Pair each finding with at most one earlier failure."""
    result, unpaired = Difference(worse=list(findings)), list(earlier)

    def pair(matches: Callable[[Finding, Failure], bool]) -> None:
        for finding in list(result.worse):
            if old := next((old for old in unpaired if matches(finding, old)), None):
                result.worse.remove(finding)
                unpaired.remove(old)
                result.same[finding] = old

    pair(lambda finding, old: Failure.of(finding) == old)  # No lookalike may take its place.
    pair(lambda finding, old: Failure.of(finding).is_no_worse_than(old))
    pair(lambda finding, old: _was_renamed(finding, old, identifiers))
    later = [old for new, old in result.same.items() if Failure.of(new).position > old.position]
    result.improved = unpaired + later
    return result


def _was_renamed(finding: Finding, old: Failure, identifiers: Identifiers) -> bool:
    """Say whether a field or class has a new name. If the old one still exists, it was fixed."""
    if finding.check not in _LAWS_WITH_ENGINE_NAMES or names_its_cause(finding):
        return False
    old_words, new_words = _IDENTIFIER.findall(old.name), _IDENTIFIER.findall(finding.subject)
    if finding.rule != old.rule or len(old_words) != len(new_words):
        return False
    changed = {a: b for a, b in zip(old_words, new_words, strict=True) if a != b}
    in_source = identifiers(finding)
    return bool(changed and in_source) and in_source.isdisjoint(changed)


def words_of(text: str) -> frozenset[str]:
    return frozenset(_IDENTIFIER.findall(text))


def words_in_file(path: Path) -> frozenset[str]:
    return words_of(path.read_text(errors="replace") if path.is_file() else "")
