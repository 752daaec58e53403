"""`mtpcheck nightly --cpu`: its history, its time budget, and what is left if it is killed."""

import json
import re
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

from mtpcheck._internal.commands.faults.definitions import load_faults
from mtpcheck._internal.commands.nightly import engine_night
from mtpcheck._internal.commands.nightly import night as night_module
from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.results.history import History
from mtpcheck._internal.results.model import CheckResult, Finding, Run
from mtpcheck._internal.results.replay import EngineChoice
from mtpcheck._internal.results.result_file import load_run
from mtpcheck_testkit.stored_results import FORMAT_1

FAILING_TEST = "def test_passes(): pass\ndef test_kernel(): assert 1 == 2"
# It writes its process id into the scratch folder, which is pytest's working directory.
HANGING_TEST = """
import os, time
def test_quick(): pass
def test_endless():
    with open("pid", "w") as file:
        print(os.getpid(), file=file)
    time.sleep(600)
"""


def latest_result(part):
    return load_run(Path("reports/latest", part, "result.json"))


def stored_nights():
    return History(Path("reports/history")).nights()


def end_searches_with(monkeypatch, *findings):
    def search(engine, plan, *others):
        checks = [CheckResult(check, "fail") for check in plan.checks]
        return Run(checks, list(findings), profile=plan.profile)

    monkeypatch.setattr(engine_night, "run_engine", search)
    monkeypatch.setattr(engine_night.WorkerPool, "start", lambda pool: None)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def is_running(pid):
    ps = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True)
    state = ps.stdout.strip()
    return bool(state) and not state.startswith("Z")


def test_a_new_fault_is_reported_as_new_and_as_a_drop_in_acceptance(nightly, edited):
    args = ("--checks", "decoding", "--profile", "quick", "--seed", 0)
    assert nightly("reference", *args).status == 0
    root = edited(*load_faults(["last-draft-never-accepted"])[0].edits)
    done = nightly(root, *args)
    assert done.status == 1
    assert "new error[decoding/wrong-acceptance]" in done.output
    assert "new error[acceptance/drop]" in done.output
    assert "2 new" in Path("reports/latest/summary.md").read_text()
    assert [len(night.runs[-1].errors) for night in stored_nights()] == [0, 2]
    assert list(Path("reports/history/examples").glob("*/*"))


def test_a_laws_finding_is_fixed_by_a_night_with_another_seed(nightly, edited):
    args = ("--checks", "batch", "--profile", "quick", "--jobs", 1)
    root = edited(*load_faults(["logit-bias-not-swapped"])[0].edits)
    assert nightly(root, *args, "--seed", 1).status == 1
    assert "0 new, 0 known, 1 fixed." in nightly("reference", *args, "--seed", 2).output


def test_a_failing_call_and_its_crash_are_one_new_error(nightly, monkeypatch):
    call = Finding("calls", "missing-argument", "error", "f() needs 'x'", "a.py", 3)
    crash = replace(call, check="batch", rule="crash", subject="TypeError in g")
    end_searches_with(monkeypatch, call, crash)
    output = nightly("reference", "--checks", "calls,batch").output
    assert output.count("new error[") == 1, output
    assert "1 new, 0 known" in output


def test_a_baseline_entry_of_another_engine_is_not_reported_as_fixed(nightly, monkeypatch):
    reference = find_engine(EngineChoice())
    other = replace(reference, spec=replace(reference.spec, name="other"))
    monkeypatch.setattr(night_module, "_find_engines", lambda request: [reference, other])
    known = {"check": "init", "rule": "skips-parent", "subject": "Layer", "path": "other/a.py"}
    Path("known.json").write_text(json.dumps({"schema": 1, "known": [known]}))
    assert nightly("--checks", "init", "--baseline", "known.json").status == 0
    assert "Fixed" not in Path("reports/latest/summary.md").read_text()


def test_a_failing_test_is_new_then_known_then_fixed(nightly, gpu_test_file):
    args = ("--checks", "gpu_tests", "--fail-on", "new")
    gpu_test_file.write_text(FAILING_TEST)
    first = nightly(*args)
    assert first.status == 1
    assert "new error[gpu_tests/test-failed] gpu_tests/test_gpu.py:2" in first.output
    second = nightly(*args)
    assert second.status == 0
    assert "0 new, 1 known, 0 fixed" in second.output
    assert re.findall(r"^  gpu_tests +(\w+)", second.output, re.M) == ["pass"]
    assert nightly("--checks", "gpu_tests").status == 1  # without --fail-on new, it still fails
    gpu_test_file.write_text("def test_kernel(): pass")
    last = nightly(*args)
    assert last.status == 0
    assert "0 new, 0 known, 1 fixed" in last.output


def test_fail_on_new_excuses_old_findings_but_not_a_warning_that_became_an_error(
    nightly, monkeypatch
):
    def night(*findings):
        end_searches_with(monkeypatch, *findings)
        status = nightly("reference", "--checks", "calls", "--fail-on", "new").status
        return status, [(f.known, f.own_severity) for f in latest_result("reference").findings]

    error = Finding("calls", "missing-argument", "error", "f() needs 'x'", "a.py", subject="f")
    warning = replace(error, severity="warning", subject="g")
    assert night(error, warning) == (1, [(False, None), (False, None)])
    assert night(error, warning) == (0, [(True, "error"), (True, "warning")])
    worse = replace(warning, severity="error")
    assert night(error, worse) == (1, [(True, "error"), (False, None)])


def test_a_stopped_night_says_that_its_stored_scenarios_may_have_changed(nightly, monkeypatch):
    monkeypatch.setattr(engine_night, "run_engine", lambda *args: Run(interrupted=True))
    done = nightly("reference", "--checks", "calls")
    assert (done.status, stored_nights()) == (130, [])
    assert "failing scenarios in reports/history/examples" in done.output


def test_the_budget_ends_a_test_and_an_import_that_hang(nightly, gpu_test_file, edited):
    gpu_test_file.write_text(HANGING_TEST)
    root = edited(("__init__.py", "__all__", "import time; time.sleep(600)\n__all__"))
    assert nightly(root, "--checks", "gpu_tests,batch,metadata", "--budget", 0.05).status == 3
    checks = latest_result("gpu_tests").checks + latest_result("reference").checks
    assert ["the time budget ran out" in check.reason for check in checks] == [True] * 3
    assert len(stored_nights()) == 1


def test_a_killed_job_leaves_a_report_an_intact_history_and_no_process(nightly, gpu_test_file):
    nightly("--checks", "gpu_tests")
    gpu_test_file.write_text(HANGING_TEST)
    pid_file = Path("pid")
    command = [sys.executable, "-m", "mtpcheck", "nightly", "--cpu", "reference"]
    with subprocess.Popen(command) as job:
        try:
            wait_until(lambda: pid_file.exists() and pid_file.read_text())
        finally:
            job.kill()
    wait_until(lambda: not is_running(pid_file.read_text().strip()))
    assert len(stored_nights()) == 1
    assert latest_result("gpu_tests").interrupted
    assert {check.verdict for check in latest_result("reference").checks} == {"not-run"}
    assert "stopped before this check ended" in Path("reports/latest/junit.xml").read_text()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:-40], "cut short"),
        (lambda text: json.dumps({**json.loads(text), "schema": 2}), "format version 2"),
        (lambda text: json.dumps({**json.loads(text), "runs": 1}), "runs cannot be 1"),
        (lambda text: text.replace('"by_request": [', '"by_request": [NaN, '), "or NaN"),
    ],
)
def test_a_damaged_history_is_refused_and_left_as_it_is(nightly, damage, message):
    file = Path("nights/night-1.json")
    file.parent.mkdir()
    file.write_text(damage(next((FORMAT_1 / "history").iterdir()).read_text()))
    done = nightly("--history", "nights", "--checks", "gpu_tests")
    assert done.status == 2
    assert message in done.output
    assert "nights/night-1.json" in done.output
    assert list(file.parent.iterdir()) == [file]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--tests nowhere", "--tests nowhere is not a folder"),
        ("reference reference", "reference is there 2 times"),
        ("reference --python a --python b", "once for all engines, or once for each"),
        (f"--python {sys.executable}", "no engine is installed for --python"),
        ("--history gpu_tests/test_gpu.py", "cannot keep a history in"),
    ],
)
def test_bad_input_is_refused(nightly, args, message):
    done = nightly(*args.split())
    assert done.status == 2, done.output
    assert message in done.output
