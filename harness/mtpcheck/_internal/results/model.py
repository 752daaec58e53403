"""Defines the result that every check writes and every report reads.

A `Run` holds one `CheckResult` for each check, and the `Finding`s of all of them. The field names
are the keys of `result.json`, so they must not change.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from mtpcheck._internal.results.pictures import Excerpt, Listing, Picture
from mtpcheck._internal.results.step_trace import StepTrace

Severity = Literal["error", "warning"]
Verdict = Literal["pass", "fail", "inconclusive", "not-run"]

#: The rules under which a law reports the line at which the engine stopped. A law's other findings
#: describe only a symptom, apart from those in `kernel_faults`.
CRASHES = ("crash", "worker-died", "hang")
#: The rule for wrong statistics. They change no output, so they are no symptom of another bug.
WRONG_COUNT = "wrong-count"
#: The rule for a drafter's parameter that the engine's own loader leaves untouched.
UNLOADED_WEIGHT = "unloaded-weight"
#: The checks that read the engine's source without running it.
SOURCE_CHECKS = ("calls", "aliasing", "init")
#: The checks that run the engine on generated scenarios.
LAWS = ("batch", "metadata", "decoding", "sampling")
CHECKS = (*SOURCE_CHECKS, *LAWS, "compare")
#: The label of a check's note that says what a known bug kept the check from judging.
BLOCKED = "blocked"
#: The label of a note that says what the time budget cut short.
TIME_BUDGET = "time budget"
#: The label of a note that names one of the user's scenario files.
SCENARIO_FILE = "scenario"
#: What a result has in place of a profile's name, if only scenario files were played.
SCENARIOS_PROFILE = "scenarios"
#: In a measurement's `rounds`, this stands for a token at which no round started.
NO_ROUND = "."


@dataclass(frozen=True)
class Note:
    """One labelled line under a finding, such as "defined at" or "reached if"."""

    label: str
    text: str = ""
    path: str | None = None
    line: int | None = None


@dataclass(frozen=True)
class Suspect:
    """A line of the engine that may cause a law's finding."""

    path: str
    line: int
    function: str  # such as "Drafter.propose", or "" outside any function
    why: str  # the evidence, as one or more sentences
    excerpt: Excerpt | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Finding:
    """One bug that a check found."""

    check: str
    rule: str
    severity: Severity
    message: str
    path: str | None = None
    line: int | None = None
    replay: str | None = None  # the replay file, relative to the run's folder
    #: Distinguishes the finding from others of the same rule in the same file. It has no line
    #: number in it, so that baselines and earlier runs still match after an edit.
    subject: str = ""
    notes: tuple[Note, ...] = ()
    steps: tuple[str, ...] = ()  # the failing scenario, in words
    traceback: str | None = None
    picture: Picture | None = field(default=None, compare=False)
    #: Whether a baseline or the revision of `--since` excuses it. Its severity is then "warning".
    known: bool = False
    #: The severity that it would have, if `severity` was lowered.
    own_severity: Severity | None = None
    #: For a law, the request at fault, and the index in its output at which it first went wrong.
    request: str | None = None
    index: int | None = None
    #: For `decoding`, the models that show it, unless the default model ran alone. The replay file
    #: is for the first.
    models: tuple[str, ...] = ()
    #: For a law, where the fault may be, the likeliest line first. This field and the next two
    #: explain a finding, and are no part of its identity.
    suspects: tuple[Suspect, ...] = field(default=(), compare=False)
    #: How the failure came about, in a few sentences that continue the message.
    story: str = field(default="", compare=False)
    #: For `decoding`, what each step of the engine did.
    trace: StepTrace | None = field(default=None, compare=False)

    def on_models(self, models: Sequence[str]) -> "Finding":
        """Return the finding with these models added to those that show it, and to its note."""
        if not models:
            return self
        names = tuple(dict.fromkeys((*self.models, *models)))
        notes = (note for note in self.notes if note.label != "model")
        return replace(self, models=names, notes=(*notes, Note("model", "; ".join(names))))


@dataclass(frozen=True)
class Mixes:
    """The pairwise coverage of a law's scenarios.

    `values` are feature settings, such as "reorder=1". `cases[i][j]` is the number of scenarios
    that had both `values[i]` and `values[j]`.
    """

    values: tuple[str, ...]
    cases: tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class ModelResult:
    """How a check ended on one model with one draft method."""

    #: "default", or the values of `--model` and `--engine-arg` that run it.
    name: str
    verdict: Verdict
    reason: str | None = None
    cases: int = 0
    seconds: float = 0.0
    method: str | None = None
    weights: str | None = None  # as in `EngineInfo`
    chosen_by: str = ""  # why it was run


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
    #: If extra models were chosen, each of them and the default. `mixes` is the default's.
    models: tuple[ModelResult, ...] = ()


@dataclass(frozen=True)
class EngineInfo:
    """The engine that was checked. The fields after `root` are filled in once it is imported."""

    name: str
    root: str
    version: str | None = None
    imported: str | None = None  # where the engine's package was imported from
    python: str | None = None
    device: str | None = None
    runner: str | None = None
    stand_ins: tuple[str, ...] = ()  # the parts of the engine that mtpcheck replaced
    model: str | None = None
    args: tuple[str, ...] = ()  # each as "name=value"
    commit: str | None = None  # a commit hash, or the tag of a release
    remote: str | None = None  # the repository's address on the web
    folder: str = ""  # the path from the top of the repository to `root`
    edited: tuple[str, ...] = ()  # files that differ from the commit
    weights: str | None = (
        None  # where they came from, and whether the engine's own code loaded them
    )
    named_as: str | None = None  # the ENGINE argument, such as "vllm@0.29.0"; None for a checkout


@dataclass(frozen=True)
class Measurement:
    """The draft acceptance and the speed of an engine on one fixed workload."""

    workload: str
    #: For each draft position, how many steps verified a draft there, and how many accepted it.
    drafted: tuple[int, ...] = ()
    accepted: tuple[int, ...] = ()
    tokens: int = 0  # the number of tokens generated in one repeat
    #: The time of each repeat, and of the same requests without speculation right after it.
    seconds: tuple[float, ...] = ()
    plain_seconds: tuple[float, ...] = ()
    by_request: tuple[float, ...] = ()  # the share of each request's drafts that were accepted
    #: For each request, by a digest of its output, a character for each token: the number of drafts
    #: that were accepted in the round that started there, or `NO_ROUND`.
    rounds: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        series = (*self.drafted, *self.accepted, *self.seconds, *self.plain_seconds)
        if not all(0 <= number < 2**53 for number in (self.tokens, *series, *self.by_request)):
            raise ValueError("a measurement has a number that is negative, too large or NaN")


@dataclass(frozen=True)
class CallSite:
    """A call on a line that no scenario reached."""

    line: int
    callee: str


@dataclass(frozen=True)
class Unreached:
    """The lines of one file of speculative code that no scenario reached, and the calls on them."""

    path: str
    total: int  # the number of speculative lines in the file, reached or not
    lines: tuple[int, ...] = ()
    calls: tuple[CallSite, ...] = ()
    reached: tuple[int, ...] = ()  # the file's other speculative lines
    listings: tuple[Listing, ...] = ()


@dataclass(frozen=True)
class UnreachedChange:
    """Neighbouring changed lines that no scenario reached, and what keeps scenarios out of them."""

    first: int
    last: int
    function: str = ""
    #: The condition that must hold for them to run, as source text, or else the reason in words.
    guard: str = ""
    guard_line: int | None = None


@dataclass(frozen=True)
class ChangedFile:
    """The patch coverage of one file: which of its changed lines ran. Only code lines count."""

    path: str
    reached: tuple[int, ...] = ()
    unreached: tuple[int, ...] = ()
    gaps: tuple[UnreachedChange, ...] = ()
    #: Why no line of this file can be seen to run, if that is so.
    unmeasured: str | None = None
    listings: tuple[Listing, ...] = ()


@dataclass(frozen=True)
class Gate:
    """What a run was held against: a revision, a baseline or both."""

    #: The revision as the user named it, and its commit.
    since: str | None = None
    commit: str | None = None
    baseline: str | None = None
    #: Known findings that are gone. For a law, the finding's own scenario now passes.
    fixed: tuple[Finding, ...] = ()
    #: Known findings that this run could not look for. Each has a note that says why.
    not_rechecked: tuple[Finding, ...] = ()
    #: With `since`, the changed files of the engine.
    patch: tuple[ChangedFile, ...] = ()


@dataclass(frozen=True)
class FaultResult:
    """Which checks caught one bug that `mtpcheck faults` injected."""

    name: str
    family: str
    caught_by: tuple[str, ...]
    mistake: str = ""
    modelled_on: str = ""
    #: For each check that ran, the time until it caught the bug or finished.
    seconds: dict[str, float] = field(default_factory=dict)
    messages: dict[str, str] = field(default_factory=dict)
    caught_by_usual_test: bool = False


@dataclass
class Run:
    """Everything that one command found."""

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
    allowed_skips: tuple[str, ...] = ()  # the checks that may end without a verdict
    measurements: list[Measurement] = field(default_factory=list)
    gate: Gate | None = None
    not_selected: tuple[str, ...] = ()  # the checks that apply to the engine and were left out

    @property
    def errors(self) -> list[Finding]:
        """The findings that fail the run."""
        return [finding for finding in self.findings if finding.severity == "error"]

    @property
    def undecided(self) -> list[CheckResult]:
        """The checks that neither passed nor failed."""
        return [check for check in self.checks if check.verdict in ("not-run", "inconclusive")]

    def exit_status(self) -> int:
        """Return 130 if interrupted, else 1 for an error, 3 for a skip not allowed, or 0."""
        if self.interrupted:
            return 130
        if self.errors:
            return 1
        return 3 if any(check.check not in self.allowed_skips for check in self.undecided) else 0
