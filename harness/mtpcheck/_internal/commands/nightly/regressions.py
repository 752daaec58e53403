"""The checks `acceptance` and `speed`, which compare tonight's measurements with earlier nights'.

The earlier measurements of the same workload and setup are the norm. A drop below the norm is an
error if it is both statistically significant and large enough to matter.
"""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from mtpcheck._internal.commands.nightly.t_tests import paired_p_value, prediction_p_value
from mtpcheck._internal.report.text import count
from mtpcheck._internal.results.history import Night
from mtpcheck._internal.results.model import CheckResult, Finding, Measurement, Note, Run
from mtpcheck._internal.results.shards import same_setup

_ACCEPTANCE_ALPHA = 0.01
_MIN_ACCEPTANCE_DROP = 0.02  # in the share of drafts that are accepted
_SPEED_ALPHA = 0.001
_MIN_SPEED_DROP = 0.10  # relative to the norm
_MIN_SPEED_STD = 0.01  # of the logarithm of a speed
_MAX_NORM_NIGHTS = 30


@dataclass(frozen=True)
class _RegressionCheck:
    name: str
    min_nights: int  # how many earlier nights it needs for a verdict
    across_machines: bool  # whether nights on other machines are part of the norm
    can_judge: Callable[[Measurement], bool]
    find_drops: Callable[[Measurement, list[Measurement]], list[Finding]]
    #: Whether an earlier measurement of the same workload was taken as tonight's was.
    is_like: Callable[[Measurement, Measurement], bool] = lambda past, tonight: True


def with_regression_checks(run: Run, earlier: Sequence[Night], machine: str) -> Run:
    """Return the run with both checks added.

    A run without the `decoding` law generated no tokens to measure, and is returned unchanged.
    """
    if not any(check.check == "decoding" for check in run.checks):
        return run
    results, findings, allowed_skips = list(run.checks), list(run.findings), list(run.allowed_skips)
    for check in _CHECKS:
        nights = [
            night
            for night in _since_new_norm(earlier)
            if check.across_machines or night.machine == machine
        ]
        measured = [
            (tonight, _norm(nights, run, tonight, check))
            for tonight in run.measurements
            if check.can_judge(tonight)
        ]
        judged = [(tonight, norm) for tonight, norm in measured if len(norm) >= check.min_nights]
        drops = [drop for tonight, norm in judged for drop in check.find_drops(tonight, norm)]
        num_nights = max((len(norm) for _, norm in measured), default=0)
        if judged:
            notes = (Note("against", count(num_nights, "earlier night")),)
            results.append(CheckResult(check.name, "fail" if drops else "pass", notes=notes))
        elif measured:
            needed = count(check.min_nights, "night")
            reason = f"it needs {needed} to compare with, and has {num_nights}"
            results.append(CheckResult(check.name, "inconclusive", reason))
            # Every history starts empty, so too few nights are no reason to fail the job.
            allowed_skips.append(check.name)
        else:
            results.append(CheckResult(check.name, "not-run", "nothing was measured tonight"))
            if "decoding" in allowed_skips:
                allowed_skips.append(check.name)
        findings += drops
    return replace(run, checks=results, findings=findings, allowed_skips=tuple(allowed_skips))


def _since_new_norm(nights: Sequence[Night]) -> Sequence[Night]:
    """The last night that was run with --new-norm and those after it, or else all nights."""
    start = max((index for index, night in enumerate(nights) if night.new_norm), default=0)
    return nights[start:]


def _norm(
    nights: Sequence[Night], run: Run, tonight: Measurement, check: _RegressionCheck
) -> list[Measurement]:
    """The earlier measurements that tonight's is compared with.

    Nights that failed the check are left out. Otherwise a drop that nobody fixes would in time
    become the norm.
    """
    return [
        past
        for night in nights
        for past_run in night.runs
        if same_setup(past_run, run) and all(f.check != check.name for f in past_run.findings)
        for past in past_run.measurements
        if check.can_judge(past)
        and past.workload == tonight.workload
        and check.is_like(past, tonight)
        and len(past.by_request) == len(tonight.by_request)
    ][-_MAX_NORM_NIGHTS:]


def _acceptance_drops(tonight: Measurement, norm: list[Measurement]) -> list[Finding]:
    """Compare each request's acceptance rate with its median over the norm, in a paired t-test.

    The samples are requests and not steps, because the steps of a request are not independent.
    """
    usual = [statistics.median(rates) for rates in zip(*(m.by_request for m in norm), strict=True)]
    before, after = statistics.fmean(usual), statistics.fmean(tonight.by_request)
    p_value = paired_p_value(usual, tonight.by_request)
    if p_value > _ACCEPTANCE_ALPHA or before - after < _MIN_ACCEPTANCE_DROP:
        return []
    num_lower = sum(new < old for old, new in zip(usual, tonight.by_request, strict=True))
    message = (
        f"The share of accepted drafts fell from {before:.1%} to {after:.1%}, "
        f"in {num_lower} of {len(usual)} requests."
    )
    return [_drop_finding("acceptance", "accepted drafts", message, tonight, norm, p_value)]


def _speed_drops(tonight: Measurement, norm: list[Measurement]) -> list[Finding]:
    """Compare tonight's median throughput and speed-up with the norm's, on a logarithmic scale.

    The samples are nights and not repeats, because a night's repeats share its machine's state.
    """
    findings = []
    for metric, rates in (("tokens a second", _tokens_per_second), ("speed-up", _speed_ups)):
        logs = [math.log(rate) for rate in rates(tonight)]
        usual = [math.log(statistics.median(rates(past))) for past in norm]
        median = statistics.median(logs)
        # The standard error of a median is about 1.25 times that of a mean.
        error = 1.25 * statistics.stdev(logs) / math.sqrt(len(logs)) if len(logs) > 1 else 0.0
        p_value = prediction_p_value(usual, median, max(error, _MIN_SPEED_STD))
        before, after = math.exp(statistics.fmean(usual)), math.exp(median)
        if p_value <= _SPEED_ALPHA and after <= (1 - _MIN_SPEED_DROP) * before:
            drop = 1 - after / before
            message = f"The {metric} fell by {drop:.0%}, from {before:,.2f} to {after:,.2f}."
            findings.append(_drop_finding("speed", metric, message, tonight, norm, p_value))
    return findings


def _has_several_requests(measured: Measurement) -> bool:
    return len(measured.by_request) > 1


def _has_timings(measured: Measurement) -> bool:
    times = (*measured.seconds, *measured.plain_seconds)
    paired = len(measured.seconds) == len(measured.plain_seconds) > 0
    return paired and measured.tokens > 0 and min(times) > 0


def _tokens_per_second(measured: Measurement) -> list[float]:
    return [measured.tokens / seconds for seconds in measured.seconds]


def _speed_ups(measured: Measurement) -> list[float]:
    pairs = zip(measured.plain_seconds, measured.seconds, strict=True)
    return [plain / speculative for plain, speculative in pairs]


def _drop_finding(
    check: str,
    metric: str,
    message: str,
    tonight: Measurement,
    norm: list[Measurement],
    p_value: float,
) -> Finding:
    notes = (
        Note("workload", tonight.workload),
        Note("by chance", f"p = {max(p_value, 1e-12):.1g}, against {count(len(norm), 'night')}"),
        Note("if intended", "run one night with --new-norm"),
    )
    subject = f"{metric}: {tonight.workload}"
    return Finding(check, "drop", "error", message, subject=subject, notes=notes)


_CHECKS = (
    _RegressionCheck(
        "acceptance",
        min_nights=1,
        across_machines=True,
        can_judge=_has_several_requests,
        find_drops=_acceptance_drops,
    ),
    _RegressionCheck(
        "speed",
        min_nights=3,
        across_machines=False,
        can_judge=_has_timings,
        find_drops=_speed_drops,
        # A night that had no time for its deepest profile times one run, and not several.
        is_like=lambda past, tonight: len(past.seconds) == len(tonight.seconds),
    ),
)
