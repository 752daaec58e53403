"""The one model that every check writes and every report reads."""

from dataclasses import dataclass, field
from typing import Literal

from mtpcheck._internal.results.pictures import Picture

Severity = Literal["error", "warning"]
Verdict = Literal["pass", "fail", "inconclusive", "not-run"]

#: The rules of a law that name a line of the engine. Its other findings are symptoms.
CRASHES = ("crash", "worker-died", "hang")
SOURCE_CHECKS = ("calls", "aliasing", "init")
LAWS = ("batch", "metadata", "decoding", "sampling")
CHECKS = (*SOURCE_CHECKS, *LAWS, "compare")


@dataclass(frozen=True)
class Note:
    """One labelled line under a finding, such as "defined at" or "reached if"."""

    label: str
    text: str = ""
    path: str | None = None
    line: int | None = None


@dataclass(frozen=True)
class Finding:
    """One bug. `subject` tells it from others of its rule and file, and holds no line number."""

    check: str
    rule: str
    severity: Severity
    message: str
    path: str | None = None
    line: int | None = None
    replay: str | None = None
    subject: str = ""
    notes: tuple[Note, ...] = ()
    steps: tuple[str, ...] = ()
    traceback: str | None = None
    picture: Picture | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Mixes:
    """`cases[i][j]` scenarios had both `values[i]` and `values[j]`, such as "reorder=1"."""

    values: tuple[str, ...]
    cases: tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class CheckResult:
    """The verdict of one check. `notes` say what it covered and what it left out."""

    check: str
    verdict: Verdict
    reason: str | None = None
    cases: int = 0
    seconds: float = 0.0
    notes: tuple[Note, ...] = ()
    mixes: Mixes | None = None


@dataclass(frozen=True)
class EngineInfo:
    """What was checked. The fields after `root` are known once the engine has been imported."""

    name: str
    root: str
    version: str | None = None
    imported: str | None = None
    python: str | None = None
    device: str | None = None
    runner: str | None = None
    stand_ins: tuple[str, ...] = ()
    model: str | None = None
    args: tuple[str, ...] = ()  # each as "name=value"
    commit: str | None = None  # or a release's tag
    remote: str | None = None  # the repository's address on the web
    folder: str = ""  # from the top of the repository to `root`
    edited: tuple[str, ...] = ()  # files that differ from the commit


@dataclass(frozen=True)
class Measurement:
    """Acceptance and speed on one fixed workload."""

    workload: str
    #: By draft position: the steps that verified a draft there, and those that accepted it.
    drafted: tuple[int, ...] = ()
    accepted: tuple[int, ...] = ()
    tokens: int = 0  # put out in one repeat
    #: Of each repeat, and of the same requests without speculation right after it.
    seconds: tuple[float, ...] = ()
    plain_seconds: tuple[float, ...] = ()
    by_request: tuple[float, ...] = ()  # the share of each request's drafts that were accepted

    def __post_init__(self) -> None:
        series = (*self.drafted, *self.accepted, *self.seconds, *self.plain_seconds)
        if not all(0 <= number < 2**53 for number in (self.tokens, *series, *self.by_request)):
            raise ValueError("a measurement has a number that is negative, too large or NaN")


@dataclass(frozen=True)
class CallSite:
    line: int
    callee: str


@dataclass(frozen=True)
class Unreached:
    """The lines of one file of speculative code that no scenario reached, and the calls on them."""

    path: str
    total: int
    lines: tuple[int, ...] = ()
    calls: tuple[CallSite, ...] = ()


@dataclass(frozen=True)
class FaultResult:
    """One injected bug. `seconds` has each check that ran: until it caught the bug, or ended."""

    name: str
    family: str
    caught_by: tuple[str, ...]
    mistake: str = ""
    modelled_on: str = ""
    seconds: dict[str, float] = field(default_factory=dict)
    messages: dict[str, str] = field(default_factory=dict)
    caught_by_usual_test: bool = False


@dataclass
class Run:
    """All that one command found."""

    checks: list[CheckResult] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    stats: dict[str, int] = field(
        default_factory=lambda: {"files": 0, "call_sites": 0, "resolved": 0}
    )
    engine: EngineInfo | None = None
    unreached: list[Unreached] = field(default_factory=list)
    faults: list[FaultResult] = field(default_factory=list)
    seed: int | None = None
    profile: str | None = None
    started: str | None = None
    interrupted: bool = False
    allowed_skips: tuple[str, ...] = ()
    measurements: list[Measurement] = field(default_factory=list)

    @property
    def errors(self) -> list[Finding]:
        """The findings that fail the run."""
        return [finding for finding in self.findings if finding.severity == "error"]

    @property
    def undecided(self) -> list[CheckResult]:
        """The checks that neither passed nor failed."""
        return [check for check in self.checks if check.verdict in ("not-run", "inconclusive")]

    def exit_status(self) -> int:
        """130 if stopped, else 1 for an error, else 3 for a skip that was not allowed, else 0."""
        if self.interrupted:
            return 130
        if self.errors:
            return 1
        return 3 if any(check.check not in self.allowed_skips for check in self.undecided) else 0
