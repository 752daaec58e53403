"""The check `cpu_path`, which plays the scenarios of a night on a GPU again on the CPU.

Pull requests are checked on a CPU, where kernels are interpreted and the device has stand-ins. If
each scenario ends there as it did on the GPU, those verdicts can be trusted for this engine.
"""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from mtpcheck._internal.commands.budget import OUT_OF_TIME, Budget
from mtpcheck._internal.commands.nightly.answers import Answers
from mtpcheck._internal.commands.nightly.attempts import Attempt
from mtpcheck._internal.commands.nightly.replay_text import replay_text
from mtpcheck._internal.install.engines import Engine
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.install.worker_process import RefusedError
from mtpcheck._internal.report.text import count
from mtpcheck._internal.results.judgement import Judgement
from mtpcheck._internal.results.kernel_faults import is_kernel_fault
from mtpcheck._internal.results.model import TIME_BUDGET, CheckResult, Finding, Note, Verdict
from mtpcheck._internal.scenarios.protocols import Scenario
from mtpcheck._internal.search.judge import Judge
from mtpcheck._internal.search.profiles import MIN_CASES
from mtpcheck._internal.search.witnesses import Key, Witness, key_of

CHECK = "cpu_path"
#: The label of the notes that give each law's tally.
_LABEL = "CPU path"
_BOTH_PASS, _BOTH_FAIL = "pass on both", "fail on both"
_GPU_ONLY, _CPU_ONLY = "fail on the GPU alone", "fail on the CPU alone"
_INTERPRETER_ONLY = "show a kernel's fault that only the CPU's interpreter looks for"
#: What it means if a scenario fails on only this device.
_ADVICE = {
    "GPU": "A run without a GPU would miss this failure.",
    "CPU": "A run without a GPU reports a failure that the GPU does not have.",
}


def on_cpu(engine: Engine) -> Engine:
    """Return the same code and settings as a run without a GPU has them."""
    args = {name: value for name, value in engine.choice.args.items() if name != "device"}
    return replace(engine, choice=replace(engine.choice, device="cpu", args=args))


@dataclass(frozen=True)
class _Pair:
    """The errors of one scenario on each device."""

    scenario: Scenario
    gpu: list[Finding]
    cpu: list[Finding]

    @property
    def outcome(self) -> str:
        if self.gpu:
            return _BOTH_FAIL if self.cpu else _GPU_ONLY
        if not self.cpu:
            return _BOTH_PASS
        return _INTERPRETER_ONLY if all(map(is_kernel_fault, self.cpu)) else _CPU_ONLY


@dataclass(frozen=True)
class _LawComparison:
    law: str
    pairs: list[_Pair]
    #: How many scenarios were not compared, for each reason.
    left_out: Counter[str]

    def note(self) -> Note:
        tally = Counter(pair.outcome for pair in self.pairs)
        outcomes = (_BOTH_PASS, _BOTH_FAIL, _GPU_ONLY, _CPU_ONLY, _INTERPRETER_ONLY)
        parts = [f"{tally[outcome]} {outcome}" for outcome in outcomes if tally[outcome]]
        parts += [f"{n} not compared ({why})" for why, n in self.left_out.most_common(3)]
        total = count(len(self.pairs) + self.left_out.total(), "scenario")
        return Note(_LABEL, f"{self.law}: of {total}, {', '.join(parts)}")

    def why_no_pass(self) -> str | None:
        needed = min(MIN_CASES[self.law], len(self.pairs) + self.left_out.total())
        if len(self.pairs) >= needed:
            return None
        ((why, _),) = self.left_out.most_common(1)
        compared = f"{count(len(self.pairs), 'scenario')} of {self.law} ran on both devices"
        return f"{compared}, and a pass needs {needed}: {why}"


def compare_devices(
    gpu: WorkerPool,
    cpu: WorkerPool,
    answers: Answers,
    laws: Sequence[str],
    profile: str,
    budget: Budget,
) -> Attempt:
    """Play on `cpu` what `gpu` has played. `answers` is the interceptor of both pools."""
    started = time.monotonic()
    played = {law: found for law in laws if (found := answers.scenarios(gpu.engine, law))}
    comparisons = []
    if played:  # The import is no part of the first law's time. If it fails, each law says so.
        with suppress(RefusedError):
            cpu.start()
    for law, share in zip(played, budget.divide([1] * len(played)), strict=True):
        answers.budget = share
        comparisons.append(_compare_law(gpu, cpu, law, played[law]))
        cpu.release(law)
    findings = tuple(
        found for one in comparisons for found in _disagreements(one, gpu.engine, cpu.engine)
    )
    cases = sum(len(one.pairs) for one in comparisons)
    reasons = (one.why_no_pass() for one in comparisons)
    reason = next(filter(None, reasons), None) if played else "no scenario ran on the GPU"
    verdict: Verdict = "not-run" if not cases else "inconclusive" if reason else "pass"
    if any(finding.severity == "error" for finding, _ in findings):
        verdict = "fail"
    notes = [one.note() for one in comparisons]
    if any(OUT_OF_TIME in why for one in comparisons for why in one.left_out):
        notes.append(Note(TIME_BUDGET, OUT_OF_TIME))
    seconds = round(time.monotonic() - started, 2)
    return Attempt(
        profile, CheckResult(CHECK, verdict, reason, cases, seconds, (*notes,)), findings
    )


def _compare_law(
    gpu: WorkerPool, cpu: WorkerPool, law: str, scenarios: Sequence[Scenario]
) -> _LawComparison:
    """The scenarios that failed on the GPU come first, as they matter most if time is short."""
    on_gpu = {scenario: _errors(Judge(gpu, law).judge(scenario)) for scenario in scenarios}
    pairs, left_out = [], Counter[str]()
    cannot_run = None
    try:
        cpu.describe(law)
    except RefusedError as error:
        cannot_run = str(error)
    if cannot_run and OUT_OF_TIME not in cannot_run:  # Without time, earlier answers still count.
        return _LawComparison(law, [], Counter({cannot_run: len(on_gpu)}))
    for scenario in sorted(on_gpu, key=lambda scenario: not on_gpu[scenario]):
        try:
            errors = _errors(Judge(cpu, law).judge(scenario))
        except RefusedError as error:
            left_out[OUT_OF_TIME if OUT_OF_TIME in str(error) else str(error)] += 1
            continue
        if not on_gpu[scenario] and any(finding.rule == "hang" for finding in errors):
            left_out["the CPU did not answer within --timeout"] += 1
        else:
            pairs.append(_Pair(scenario, on_gpu[scenario], errors))
    return _LawComparison(law, pairs, left_out)


def _errors(judgement: Judgement) -> list[Finding]:
    return [finding for finding in judgement.findings if finding.severity == "error"]


def _disagreements(
    comparison: _LawComparison, gpu: Engine, cpu: Engine
) -> Iterator[tuple[Finding, str]]:
    """Yield a finding for each failure that one device showed where the other showed none."""
    pairs = comparison.pairs
    gpu_only = [Witness(p.gpu[0], p.scenario) for p in pairs if p.outcome == _GPU_ONLY]
    cpu_only = [Witness(p.cpu[0], p.scenario) for p in pairs if p.outcome == _CPU_ONLY]
    sides = (
        ("GPU", "CPU", gpu, gpu_only, {key_of(f) for pair in pairs for f in pair.cpu}),
        ("CPU", "GPU", cpu, cpu_only, {key_of(f) for pair in pairs for f in pair.gpu}),
    )
    for device, other, engine, witnesses, seen_on_other in sides:
        for key, same in _by_key(witnesses).items():
            smallest = min(same, key=lambda witness: witness.scenario.size())
            failure, steps = smallest.finding, tuple(smallest.scenario.steps())
            advice = _ADVICE[device]
            if key in seen_on_other:
                advice = f"The {other} shows the same failure in other scenarios."
            finding = Finding(
                CHECK,
                f"{device.lower()}-only",
                "warning" if key in seen_on_other else "error",
                f"{count(len(same), 'scenario')} of {comparison.law} failed on the {device} and "
                f"passed on the {other}. {advice}",
                failure.path,
                failure.line,
                subject=f"{comparison.law}/{key.rule} {key.subject}",
                notes=(Note(f"on the {device}", f"{failure.rule}: {failure.message}"),),
                steps=steps,
                traceback=failure.traceback,
            )
            yield finding, replay_text(smallest, engine)


def _by_key(witnesses: Sequence[Witness]) -> dict[Key, list[Witness]]:
    groups: dict[Key, list[Witness]] = {}
    for witness in witnesses:
        groups.setdefault(key_of(witness.finding), []).append(witness)
    return groups
