"""What a law saw on an engine, in the form in which a later run is held against it.

A baseline holds such records, and so does the cache of a revision's results.
"""

import hashlib
import json
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mtpcheck._internal.results.judgement import Judgement
from mtpcheck._internal.results.model import CRASHES, Finding, Severity

_BETWEEN_FAILURES = " | "
_CUT_SHORT = "cut short"


class Failure(NamedTuple):
    """How a scenario failed. It names no place in the source, so moving code keeps it."""

    rule: str
    #: The field that is wrong, or the type of a crash's exception.
    name: str
    request: str = ""
    #: The index in the request's output at which it first went wrong.
    position: int = 0

    @classmethod
    def of(cls, finding: Finding) -> "Failure":
        name = finding.subject
        if finding.rule in CRASHES:  # A crash's subject is like "TypeError in propose: ...".
            name = name.partition(" ")[0] if finding.rule == "crash" else ""
        return cls(finding.rule, name, finding.request or "", finding.index or 0)

    def is_no_worse_than(self, earlier: "Failure") -> bool:
        """Say whether this is the same failure as `earlier`, and does not come sooner."""
        return self[:3] == earlier[:3] and self.position >= earlier.position


@dataclass(frozen=True)
class Outcome:
    """How one scenario ended. It passed if there are no failures."""

    failures: tuple[Failure, ...] = ()
    #: Whether a failure left part of the scenario unjudged.
    cut_short: bool = False

    @classmethod
    def of(cls, judgement: Judgement) -> "Outcome":
        return cls(tuple(map(Failure.of, judgement.findings)), judgement.cut_short)

    @classmethod
    def parse(cls, text: str) -> "Outcome":
        parts = list(filter(None, text.split(_BETWEEN_FAILURES)))
        fields = [part.split(":", 3) for part in parts if part != _CUT_SHORT]
        try:
            failures = [Failure(rule, name, who, int(at)) for rule, who, at, name in fields]
        except ValueError:
            raise ValueError(f"{text!r:.80} is not the outcome of a scenario") from None
        return cls(tuple(failures), _CUT_SHORT in parts)

    def __str__(self) -> str:
        """One line, such as `wrong-token:B:27:token_ids | cut short`. A pass is empty."""
        parts = [f"{f.rule}:{f.request}:{f.position}:{f.name}" for f in self.failures]
        if self.cut_short:
            parts.append(_CUT_SHORT)
        return _BETWEEN_FAILURES.join(parts)


@dataclass(frozen=True)
class RecordedBug:
    """A finding of a law, with the scenario that shows it."""

    rule: str
    subject: str
    severity: Severity
    message: str
    path: str | None
    scenario: dict[str, Any]
    #: The subjects under which the bug also showed, by rule.
    symptoms: dict[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class LawRecord:
    """One law's bugs on one engine, and the outcome of each scenario that it played."""

    check: str
    #: A digest of the engine's name, model, device and settings. The scenarios fit only those.
    setup: str
    #: A digest of mtpcheck's release and its tiny model. Outcomes are comparable only under these.
    judge: str
    #: These two decide which scenarios were played.
    profile: str
    seed: int
    bugs: tuple[RecordedBug, ...] = ()
    #: Each scenario's `Outcome` as text, by the scenario's digest.
    outcomes: dict[str, str] = field(default_factory=dict)
    #: What a pass needs and the law could not reach, such as "an accepted draft".
    unmet: tuple[str, ...] = ()
    #: For `decoding`, the `rounds` of its `Measurement`.
    rounds: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for text in self.outcomes.values():
            Outcome.parse(text)
        if not all(re.fullmatch(r"[.0-9]*", request) for request in self.rounds.values()):
            raise ValueError("'rounds' may hold only digits and dots")


def digest(value: object) -> str:
    """Return a short name for a value that can be written as JSON."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:12]
