"""Runs the checks against each fault, and records which of them catch it, and how soon."""

from collections.abc import Sequence
from dataclasses import replace

from mtpcheck._internal.commands.faults.definitions import Fault
from mtpcheck._internal.commands.faults.greedy_match import greedy_match_fails
from mtpcheck._internal.commands.faults.trial import FaultInjector, open_injector
from mtpcheck._internal.commands.plan import Plan
from mtpcheck._internal.commands.run import run_engine
from mtpcheck._internal.commands.run_folder import RunFolder
from mtpcheck._internal.report.progress import Progress
from mtpcheck._internal.results.model import (
    LAWS,
    SOURCE_CHECKS,
    CheckResult,
    FaultResult,
    Finding,
    Run,
)

_CHECKS = (*SOURCE_CHECKS, *LAWS)


def render_catalogue(faults: Sequence[Fault]) -> str:
    """List faults, one on each line, for `--list`."""
    return "\n".join(f"{fault.name:<34} {fault.mistake} ({fault.modelled_on})" for fault in faults)


def run_faults(
    faults: Sequence[Fault], plan: Plan, stop_at_first: bool, folder: RunFolder, progress: Progress
) -> Run:
    """Check the unchanged engine, and then a copy of it with each fault.

    A check that fails on the unchanged engine would seem to catch every fault, so no fault is
    injected then. With `stop_at_first`, a fault's checks end once one of them has caught it.
    """
    with open_injector(folder.log, plan.profile, plan.seed) as injector:
        run = run_engine(injector.pool.engine, plan, folder, progress)
        if run.exit_status():
            progress.say("No fault was injected, as the unchanged engine did not pass.")
            return run
        run.interrupted = True
        try:
            for number, fault in enumerate(faults, 1):
                progress.stage(f"fault {number} of {len(faults)}: {fault.name}")
                run.faults.append(
                    _try_fault(injector, fault, plan.checks or _CHECKS, stop_at_first)
                )
                if not run.faults[-1].caught_by:
                    run.findings.append(_not_caught(fault))
                folder.save(run)
            run.interrupted = False
        except KeyboardInterrupt:
            progress.say("Stopped. What was found so far is kept.")
        finally:
            progress.clear()
            result = CheckResult("faults", "fail" if run.errors else "pass", cases=len(run.faults))
            if run.interrupted and not run.errors:
                result = replace(result, verdict="not-run", reason="the run was stopped")
            run.checks.append(replace(result, seconds=round(_total_seconds(run.faults), 2)))
            folder.save(run)
    return run


def _try_fault(
    injector: FaultInjector, fault: Fault, checks: Sequence[str], stop_at_first: bool
) -> FaultResult:
    """Run the checks on one fault, starting with those that are expected to catch it."""
    seconds, messages = {}, {}
    with injector.injected(fault.edits):
        for check in sorted(checks, key=lambda check: check not in fault.expected):
            attempt = injector.attempt(check)
            seconds[check] = attempt.seconds
            if attempt.finding:
                messages[check] = attempt.finding.message
                if stop_at_first:
                    break
        caught_by_usual_test = greedy_match_fails(injector.pool)
    caught_by = tuple(check for check in checks if check in messages)
    return FaultResult(
        fault.name,
        fault.family,
        caught_by,
        fault.mistake,
        fault.modelled_on,
        seconds,
        messages,
        caught_by_usual_test,
    )


def _total_seconds(results: Sequence[FaultResult]) -> float:
    return sum(sum(result.seconds.values()) for result in results)


def _not_caught(fault: Fault) -> Finding:
    message = f"No check caught this fault: {fault.mistake}"
    return Finding("faults", "not-caught", "error", message, subject=fault.name)
