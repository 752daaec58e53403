"""The checks `acceptance` and `speed`: tonight's measurements against those of earlier nights."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from mtpcheck._internal.commands.nightly.statistics import fall_below, paired_fall
from mtpcheck._internal.report.text import count
from mtpcheck._internal.results.history import Night
from mtpcheck._internal.results.model import CheckResult, Finding, Measurement, Note, Run
from mtpcheck._internal.results.shards import same_setup

# A drop must be both unlikely by chance and large enough to matter.
_ACCEPTANCE_CHANCE, _LEAST_ACCEPTANCE_DROP = 0.01, 0.02
_SPEED_CHANCE, _LEAST_SPEED_DROP = 0.001, 0.10
_LEAST_SPEED_SPREAD = 0.01
_MOST_NIGHTS = 30


def with_drops(run: Run, earlier: Sequence[Night], machine: str) -> Run:
    """The run with both checks, if its engine generates tokens."""
    if not any(check.check == "decoding" for check in run.checks):
        return run
    checks, findings, allowed = list(run.checks), list(run.findings), list(run.allowed_skips)
    for test in _TESTS:
        nights = [
            night for night in _since_new_norm(earlier) if test.anywhere or night.machine == machine
        ]
        pairs = [(now, _norm(nights, run, now, test)) for now in run.measurements if test.fits(now)]
        judged = [(now, norm) for now, norm in pairs if len(norm) >= test.least_nights]
        drops = [finding for now, norm in judged for finding in test.drops(now, norm)]
        most = max((len(norm) for _, norm in pairs), default=0)
        if judged:
            notes = (Note("against", count(most, "earlier night")),)
            checks.append(CheckResult(test.check, "fail" if drops else "pass", notes=notes))
        elif pairs:
            # A history has to start somewhere, so this is no reason to fail the job.
            reason = f"it needs {count(test.least_nights, 'night')} to compare with, and has {most}"
            checks.append(CheckResult(test.check, "inconclusive", reason))
            allowed.append(test.check)
        else:
            checks.append(CheckResult(test.check, "not-run", "nothing was measured tonight"))
            allowed += [test.check] * ("decoding" in allowed)
        findings += drops
    return replace(run, checks=checks, findings=findings, allowed_skips=tuple(allowed))


@dataclass(frozen=True)
class _Test:
    check: str
    least_nights: int
    anywhere: bool  # whether nights on other machines count
    fits: Callable[[Measurement], bool]
    drops: Callable[[Measurement, list[Measurement]], list[Finding]]


def _since_new_norm(nights: Sequence[Night]) -> Sequence[Night]:
    return nights[max((n for n, night in enumerate(nights) if night.new_norm), default=0) :]


def _norm(nights: Sequence[Night], run: Run, now: Measurement, test: _Test) -> list[Measurement]:
    """A night that dropped is left out, or a drop that nobody mends would become the norm."""
    return [
        old
        for night in nights
        for earlier in night.runs
        if same_setup(earlier, run) and all(f.check != test.check for f in earlier.findings)
        for old in earlier.measurements
        if test.fits(old)
        and (old.workload, len(old.by_request)) == (now.workload, len(now.by_request))
    ][-_MOST_NIGHTS:]


def _acceptance_drops(now: Measurement, norm: list[Measurement]) -> list[Finding]:
    """The steps of one request are not independent, so requests are the cases."""
    usual = [
        statistics.median(shares) for shares in zip(*(m.by_request for m in norm), strict=True)
    ]
    before, after = statistics.fmean(usual), statistics.fmean(now.by_request)
    chance = paired_fall(usual, now.by_request)
    if chance > _ACCEPTANCE_CHANCE or before - after < _LEAST_ACCEPTANCE_DROP:
        return []
    fell = sum(new < old for old, new in zip(usual, now.by_request, strict=True))
    message = (
        f"The share of accepted drafts fell from {before:.1%} to {after:.1%}, "
        f"in {fell} of {len(usual)} requests."
    )
    return [_drop("acceptance", "accepted drafts", message, now, norm, chance)]


def _speed_drops(now: Measurement, norm: list[Measurement]) -> list[Finding]:
    """Repeats within a night share that night's machine, so nights are the cases."""
    findings = []
    for name, rates in (("tokens a second", _tokens_a_second), ("speed-up", _speed_ups)):
        logs = [math.log(rate) for rate in rates(now)]
        usual = [math.log(statistics.median(rates(old))) for old in norm]
        tonight = statistics.median(logs)
        # The error of a median is about 1.25 times that of a mean.
        own = 1.25 * statistics.stdev(logs) / math.sqrt(len(logs)) if len(logs) > 1 else 0.0
        chance = fall_below(usual, tonight, max(own, _LEAST_SPEED_SPREAD))
        before, after = math.exp(statistics.fmean(usual)), math.exp(tonight)
        if chance <= _SPEED_CHANCE and after <= (1 - _LEAST_SPEED_DROP) * before:
            message = (
                f"The {name} fell by {1 - after / before:.0%}, from {before:,.2f} to {after:,.2f}."
            )
            findings.append(_drop("speed", name, message, now, norm, chance))
    return findings


def _is_timed(measured: Measurement) -> bool:
    times = (*measured.seconds, *measured.plain_seconds)
    paired = len(measured.seconds) == len(measured.plain_seconds) > 0
    return paired and measured.tokens > 0 and min(times) > 0


def _tokens_a_second(measured: Measurement) -> list[float]:
    return [measured.tokens / seconds for seconds in measured.seconds]


def _speed_ups(measured: Measurement) -> list[float]:
    return [
        plain / fast for plain, fast in zip(measured.plain_seconds, measured.seconds, strict=True)
    ]


def _drop(
    check: str, figure: str, message: str, now: Measurement, norm: list[Measurement], chance: float
) -> Finding:
    notes = (
        Note("workload", now.workload),
        Note("by chance", f"p = {max(chance, 1e-12):.1g}, against {count(len(norm), 'night')}"),
        Note("if intended", "run one night with --new-norm"),
    )
    return Finding(
        check, "drop", "error", message, subject=f"{figure}: {now.workload}", notes=notes
    )


_TESTS = (
    _Test("acceptance", 1, True, lambda m: len(m.by_request) > 1, _acceptance_drops),
    _Test("speed", 3, False, _is_timed, _speed_drops),
)
