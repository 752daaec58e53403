"""What a law saw on an engine, stored so that a later run can be compared with it.

A baseline holds such records, and so does the cache of a revision's results.
"""

import hashlib
import json
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mtpcheck._internal.results.judgement import Judgement
from mtpcheck._internal.results.kernel_faults import FATAL, is_fatal, is_kernel_fault
from mtpcheck._internal.results.model import CRASHES, Finding, Severity

_BETWEEN_FAILURES = " | "
_CUT_SHORT = "cut short"
_LAST_PART_OF_A_NAME = re.compile(r"\b[A-Za-z_]\w*\b(?!\.\w)")
_WORDS_OF_A_MESSAGE = 16


class Failure(NamedTuple):
    """How a scenario failed. It names no place in the source, so moving code keeps it."""

    rule: str
    #: The field that is wrong, or the type of a crash's exception.
    name: str
    request: str = ""
    #: The index in the request's output at which it first went wrong.
    position: int = 0
    #: For a crash or a kernel's fault, a digest of the statement, and then the message's words.
    cause: str = ""

    @classmethod
    def of(cls, finding: Finding) -> "Failure":
        name, cause = finding.subject, ""
        if is_kernel_fault(finding):
            name, cause = FATAL.strip() if is_fatal(finding) else "", _cause_in_kernel(finding)
        elif finding.rule == "crash":
            name, cause = name.partition(" ")[0], _cause_of(finding)
        elif finding.rule in CRASHES:  # The subject of a lost worker names a function.
            name = ""
        return cls(finding.rule, name, finding.request or "", finding.index or 0, cause)

    def is_like(self, other: "Failure") -> bool:
        """Say whether two failures are of one kind, wherever in a scenario they are.

        Two crashes, or two faults of kernels, are of one kind if the same statement failed, or if
        their messages differ in at most one word, as they do after a renaming.
        """
        if (self.rule, self.name) != (other.rule, other.name):
            return False
        own, others = self.cause.split(), other.cause.split()
        own_words, other_words = set(own[1:]), set(others[1:])
        changed = max(len(own_words - other_words), len(other_words - own_words))
        return own[:1] == others[:1] or changed <= 1

    def is_no_worse_than(self, earlier: "Failure") -> bool:
        """Say whether this is the same failure as `earlier`, and does not come sooner."""
        is_same = self.is_like(earlier) and self.request == earlier.request
        return is_same and self.position >= earlier.position


def _cause_of(crash: Finding) -> str:
    """A crash's subject is `TYPE in FUNCTION: LINE`, and its message `F() raises TYPE: TEXT`."""
    place, _, line = crash.subject.partition(": ")
    # A `raise` holds its own message, which may be reworded. So its function stands for it.
    statement = place if line.startswith("raise ") else "".join(line.split())
    text = crash.message.partition("\n")[0].partition(": ")[2]
    words = _LAST_PART_OF_A_NAME.findall(text)[:_WORDS_OF_A_MESSAGE]
    return " ".join([digest(statement), *words])


def _cause_in_kernel(fault: Finding) -> str:
    """The message has the function, the tensor and the statement, so one name may change."""
    statement = "".join(fault.subject.partition(": ")[2].split())
    words = dict.fromkeys(_LAST_PART_OF_A_NAME.findall(fault.message))
    return " ".join([digest(statement), *words])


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
        fields = [part.split(":", 4) for part in parts if part != _CUT_SHORT]
        try:
            failures = [
                Failure(rule, name, who, int(at), why) for rule, who, at, why, name in fields
            ]
        except ValueError:
            raise ValueError(f"{text!r:.80} is not the outcome of a scenario") from None
        return cls(tuple(failures), _CUT_SHORT in parts)

    def __str__(self) -> str:
        """One line, such as `wrong-token:B:27::token_ids | cut short`. A pass is empty."""
        parts = [f"{f.rule}:{f.request}:{f.position}:{f.cause}:{f.name}" for f in self.failures]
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
    #: The name of an extra model. `setup` is then that of the default model beside which it ran.
    model: str = ""

    def __post_init__(self) -> None:
        for text in self.outcomes.values():
            Outcome.parse(text)
        if not all(re.fullmatch(r"[.0-9]*", request) for request in self.rounds.values()):
            raise ValueError("'rounds' may hold only digits and dots")


def digest(value: object) -> str:
    """Return a short name for a value that can be written as JSON."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:12]
