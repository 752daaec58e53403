"""`mtpcheck faults`: which check catches which fault, and how soon."""

from collections.abc import Sequence
from dataclasses import replace

from mtpcheck._internal.commands.faults.definitions import Fault
from mtpcheck._internal.commands.faults.trial import Bench, open_bench
from mtpcheck._internal.commands.faults.usual import usual_test_fails
from mtpcheck._internal.commands.run import Plan, run_engine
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


def run_faults(
    faults: Sequence[Fault], plan: Plan, first: bool, folder: RunFolder, progress: Progress
) -> Run:
    """The sound engine goes first, as a check that fails on it would catch every fault.

    With `first`, a fault is left as soon as one check has caught it.
    """
    with open_bench(folder.log, plan.profile, plan.seed) as bench:
        run = run_engine(bench.pool.engine, plan, folder, progress)
        if run.exit_status():
            progress.say("No fault was injected, as the sound engine did not pass.")
            return run
        run.interrupted = True
        try:
            for number, fault in enumerate(faults, 1):
                progress.stage(f"fault {number} of {len(faults)}: {fault.name}")
                run.faults.append(try_fault(bench, fault, plan.checks or _CHECKS, first))
                if not run.faults[-1].caught_by:
                    run.findings.append(_missed(fault))
                folder.save(run)
            run.interrupted = False
        except KeyboardInterrupt:
            progress.say("Stopped. What was found so far is kept.")
        finally:
            progress.clear()
            verdict = CheckResult("faults", "fail" if run.errors else "pass", cases=len(run.faults))
            if run.interrupted and not run.errors:
                verdict = replace(verdict, verdict="not-run", reason="the run was stopped")
            run.checks.append(replace(verdict, seconds=round(_seconds(run.faults), 2)))
            folder.save(run)
    return run


def try_fault(bench: Bench, fault: Fault, checks: Sequence[str], first: bool) -> FaultResult:
    seconds, messages = {}, {}
    with bench.injected(fault.edits):
        for check in sorted(checks, key=lambda check: check not in fault.expected):
            attempt = bench.attempt(check)
            seconds[check] = attempt.seconds
            if attempt.finding:
                messages[check] = attempt.finding.message
                if first:
                    break
        usual = usual_test_fails(bench.pool)
    caught_by = tuple(check for check in checks if check in messages)
    return FaultResult(
        fault.name,
        fault.family,
        caught_by,
        fault.mistake,
        fault.modelled_on,
        seconds,
        messages,
        usual,
    )


def _seconds(results: Sequence[FaultResult]) -> float:
    return sum(sum(result.seconds.values()) for result in results)


def _missed(fault: Fault) -> Finding:
    message = f"No check caught this fault: {fault.mistake}"
    return Finding("faults", "not-caught", "error", message, subject=fault.name)
