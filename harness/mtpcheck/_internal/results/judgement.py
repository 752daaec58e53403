"""What a law reports from the worker: once for the engine, and then once for each scenario."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from mtpcheck._internal.results.kernel_faults import ends_the_run, is_fatal
from mtpcheck._internal.results.model import Finding, Note
from mtpcheck._internal.results.outputs import Output
from mtpcheck._internal.results.step_trace import StepTrace

#: The least share of each thing in `Coverage.counted` that a run must have judged to earn a pass.
MIN_JUDGED_SHARE = 0.9


@dataclass
class Count:
    """How many things of one kind, such as tokens, were judged, and how many were skipped."""

    judged: int = 0
    #: The number that were skipped for each reason.
    skipped: dict[str, int] = field(default_factory=dict)

    @property
    def total(self) -> int:
        return self.judged + sum(self.skipped.values())

    def skip(self, reason: str, number: int = 1) -> None:
        if number > 0:
            self.skipped[reason] = self.skipped.get(reason, 0) + number

    @classmethod
    def sum(cls, counts: Iterable["Count"]) -> "Count":
        result = cls()
        for count in counts:
            result.judged += count.judged
            for reason, number in count.skipped.items():
                result.skip(reason, number)
        return result


@dataclass
class Coverage:
    """What a run of one law should put to the test, by the names in `Judgement.judged`."""

    #: A run must have judged each of these at least once to earn a pass.
    required: list[str] = field(default_factory=list)
    #: A run lists those of these that no scenario reached.
    expected: list[str] = field(default_factory=list)
    #: What the law covers on this engine and what it leaves out, for the report.
    notes: list[Note] = field(default_factory=list)
    #: The names in `Judgement.counts` of which a pass needs `MIN_JUDGED_SHARE` judged.
    counted: list[str] = field(default_factory=list)


@dataclass
class Judgement:
    """The outcome of one scenario."""

    #: At most one for each rule, subject and request. The most fundamental comes first.
    findings: list[Finding] = field(default_factory=list)
    #: Everything that the scenario put to the test, whether it held or not.
    judged: list[str] = field(default_factory=list)
    #: Whether a finding left a part of the scenario unjudged.
    cut_short: bool = False
    #: What was judged and skipped, as "tokens" or "drafts". A request with a finding is left out.
    counts: dict[str, Count] = field(default_factory=dict)
    #: The value of each feature as the engine really had it, read back from the engine.
    mix: dict[str, int] = field(default_factory=dict)
    #: The smallest error that the scenario could have seen. A run reports the least of each.
    sensitivity: dict[str, float] = field(default_factory=dict)
    #: Departures that the engine was configured to make. A run reports the greatest of each.
    lossy_by_design: dict[str, float] = field(default_factory=dict)
    #: Reasons why the scenario may have missed a bug, such as a noisy server. Any prevents a pass.
    doubts: list[str] = field(default_factory=list)
    #: For `decoding`, the engine's steps. A scenario that passes has them only if they were asked
    #: for. A finding's own `trace` has the same steps.
    trace: StepTrace | None = field(default=None, compare=False)
    #: For `decoding`, each request's output, if the steps were asked for.
    outputs: dict[str, Output] = field(default_factory=dict, compare=False)

    def drop_repeated_findings(self) -> None:
        """Keep only the first finding for each rule, subject and request."""
        first: dict[tuple[str, str, str | None], Finding] = {}
        for finding in self.findings:
            first.setdefault((finding.rule, finding.subject, finding.request), finding)
        self.findings = list(first.values())

    def with_traces(self) -> "Judgement":
        """Give the findings the engine's steps, which the worker sends once for all of them."""
        return replace(self, findings=[_with_trace(f, self.trace) for f in self.findings])

    def add_count(self, name: str, count: Count) -> None:
        self.counts[name] = Count.sum([self.counts.get(name, Count()), count])


def _with_trace(finding: Finding, trace: StepTrace | None) -> Finding:
    if _ended_a_solo_run(finding):  # The trace is of the requests together, which is another run.
        text = f"while request {finding.request} ran alone, to work out its expected output"
        return replace(finding, notes=(*finding.notes, Note("happened", text)))
    if trace is None:
        return finding
    return replace(finding, trace=replace(trace, wrong_step=_wrong_step(finding, trace)))


def _ended_a_solo_run(finding: Finding) -> bool:
    """`decoding` names a request in a crash or a stall only if that request was running alone."""
    return finding.check == "decoding" and finding.request is not None and ends_the_run(finding)


def _wrong_step(finding: Finding, trace: StepTrace) -> int | None:
    if finding.trace and finding.trace.wrong_step is not None:  # The check itself knew the step.
        return finding.trace.wrong_step
    if finding.request is None or finding.index is None:
        crashed = (step.number for step in trace.steps if step.crashed)
        return next(crashed, None) if is_fatal(finding) else None
    steps = trace.of_request(finding.request)
    divergence = finding.picture and finding.picture.divergence
    if finding.rule == "wrong-draft" and divergence:
        ends = {own.start + len(own.new_tokens): n for n, own in reversed(steps) if own.proposed}
        if divergence.round in ends:
            return ends[divergence.round]
    return trace.step_of_token(finding.request, finding.index)
