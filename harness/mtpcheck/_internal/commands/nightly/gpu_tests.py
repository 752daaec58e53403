"""Runs a folder of pytest tests as one check, with a finding for each test that fails."""

import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from mtpcheck._internal.commands.budget import OUT_OF_TIME, Budget
from mtpcheck._internal.install.worker_process import watchdog
from mtpcheck._internal.report.text import count
from mtpcheck._internal.results.model import CheckResult, Finding, Note, Verdict

CHECK = "gpu_tests"
_GRACE_SECONDS = 10.0  # how long an interrupted pytest gets to write its results
_LOG_TAIL_LINES = 40


def default_folder() -> Path:
    """Return `gpu_tests/` in the working directory, or else in mtpcheck's own checkout."""
    in_checkout = Path(__file__).parents[5] / CHECK
    return in_checkout if in_checkout.is_dir() and not Path(CHECK).is_dir() else Path(CHECK)


def run_tests(
    folder: Path, on_gpu: bool, budget: Budget, log: Path, tick: Callable[[], None]
) -> tuple[CheckResult, list[Finding]]:
    """Run the tests, with pytest's output going to `log`. `tick` is called while they run.

    The check passes only if pytest ended normally, and at least one test ran and none failed.
    """
    if not folder.is_dir():
        cause = f"there is no folder {folder}; name one with --tests, or allow the skip"
        return CheckResult(CHECK, "not-run", cause), []
    if importlib.util.find_spec("pytest") is None:
        return CheckResult(CHECK, "not-run", "pytest is not installed"), []
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="mtpcheck-") as scratch:
        junit = Path(scratch, "junit.xml")
        status = _run_pytest(folder.resolve(), on_gpu, junit, budget, log, tick)
        cases = []
        with suppress(OSError, ElementTree.ParseError):
            cases = [case for case in ElementTree.parse(junit).iter("testcase") if case.get("name")]
    findings = [finding for case in cases if (finding := _failure_finding(case))]
    skips = Counter(s.get("message", "") for case in cases for s in case.iter("skipped"))
    num_run = len(cases) - skips.total()
    reason = None
    tail = log.read_text(errors="replace").strip().splitlines()[-_LOG_TAIL_LINES:]
    if status is None:
        reason = f"{OUT_OF_TIME} after {count(num_run, 'test')}"
    elif status < 0:
        message = f"pytest was killed by signal {-status} ({signal.strsignal(-status)})."
        died = Finding(CHECK, "died", "error", message, subject="pytest", traceback="\n".join(tail))
        findings, reason = [*findings, died], "the tests after that one did not run"
    elif status > 1 or bool(status) != bool(findings):
        reason = f"pytest ended with status {status}: {''.join(tail[-1:])}"
    elif not cases:
        reason = "pytest gave no results"
    elif not num_run:
        reason = f"every test was skipped: {'; '.join(skips)}"
    verdict: Verdict = "pass" if not reason else "inconclusive" if num_run else "not-run"
    notes = tuple(Note("skipped", f"{count(n, 'test')}: {why}") for why, n in skips.items())
    notes += (Note("device", "a GPU" if on_gpu else "the CPU, with Triton's interpreter"),)
    seconds = round(time.monotonic() - started, 2)
    result = CheckResult(CHECK, "fail" if findings else verdict, reason, num_run, seconds, notes)
    return result, findings


def _run_pytest(
    folder: Path, on_gpu: bool, junit: Path, budget: Budget, log: Path, tick: Callable[[], None]
) -> int | None:
    """Run pytest, and return its exit status, or None if the budget ran out."""
    command = [sys.executable, "-m", "pytest", str(folder), "-v", "-p", "no:cacheprovider"]
    command += [f"--junitxml={junit}", "-o", "junit_family=xunit1"]  # xunit1 has line numbers
    with log.open("wb") as output:
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=folder.parent,
            env={**os.environ, "TRITON_INTERPRET": str(int(not on_gpu)), "PYTHONUNBUFFERED": "1"},
            start_new_session=True,
            # A background job ignores SIGINT. pytest must not inherit that, as SIGINT stops it.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    with child, watchdog(child.pid, str(junit.parent)) as guard:
        try:
            while budget.left:
                with suppress(subprocess.TimeoutExpired):
                    return child.wait(min(budget.left, 0.5))
                tick()
            child.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                child.wait(_GRACE_SECONDS)
            return None
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
            guard.kill()


def _failure_finding(case: ElementTree.Element) -> Finding | None:
    """Return the finding for a JUnit test case, or None if the test did not fail."""
    problem = next((child for child in case if child.tag in ("failure", "error")), None)
    if problem is None:
        return None
    line = case.get("line", "")
    return Finding(
        CHECK,
        "test-failed",
        "error",
        problem.get("message", "").strip()[:500] or "The test failed.",
        case.get("file"),
        int(line) + 1 if line.isdigit() else None,
        subject=".".join(filter(None, (case.get("classname"), case.get("name")))),
        notes=(Note("test", case.get("name", "")),),
        traceback=problem.text,
    )
