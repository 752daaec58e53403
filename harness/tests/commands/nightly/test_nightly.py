"""`mtpcheck nightly` on the CPU paths: its history, its time budget, and a kill."""

import json
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

from mtpcheck._internal.cli.main import main
from mtpcheck._internal.commands.faults.definitions import load_faults
from mtpcheck._internal.commands.nightly import night as night_module
from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.results.history import History
from mtpcheck._internal.results.model import Finding, Run
from mtpcheck._internal.results.replay import EngineChoice
from mtpcheck._internal.results.result_file import load_run

STORED = Path(__file__).parents[2] / "stored" / "1" / "history"
HANG = """
import os, time
def test_quick(): pass
def test_endless():
    with open(os.environ["PID_FILE"], "w") as file:
        print(os.getpid(), file=file)
    time.sleep(600)
"""


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PID_FILE", str(tmp_path / "pid"))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # which would take most of the time
    (tmp_path / "gpu_tests").mkdir()
    write_tests("def test_kernel(): pass")


def write_tests(text):
    Path("gpu_tests/test_gpu.py").write_text(text)


@pytest.fixture
def night(capsys):
    def run(*args):
        status = main(["nightly", "--cpu", *map(str, args)])
        return status, "".join(capsys.readouterr())

    return run


def tonight(part):
    return load_run(Path("reports/latest", part, "result.json"))


def nights():
    return History(Path("reports/history")).nights()


def test_a_fault_is_new_in_its_first_night_and_lowers_acceptance(night, edited):
    args = ("--checks", "decoding", "--profile", "quick", "--seed", 0)
    assert night("reference", *args)[0] == 0
    root = edited(*load_faults(["last-draft-never-accepted"])[0].edits)
    status, said = night(root, *args)
    assert status == 1
    assert "new error[decoding/wrong-acceptance]" in said
    assert "new error[acceptance/drop]" in said
    assert "2 new" in Path("reports/latest/summary.md").read_text()
    assert [len(one.runs[-1].errors) for one in nights()] == [0, 2]
    assert list(Path("reports/history/examples").glob("*/*"))


def test_a_call_and_its_crash_are_one_new_error(night, monkeypatch):
    call = Finding("calls", "missing-argument", "error", "f() needs 'x'", "a.py", 3)
    crash = replace(call, check="batch", rule="crash", subject="TypeError in g")
    monkeypatch.setattr(night_module, "run_engine", lambda *args: Run(findings=[call, crash]))
    _, said = night("reference", "--checks", "calls,batch")
    assert (said.count("new error["), "1 new, 0 known" in said) == (1, True), said


def test_one_engine_does_not_mend_what_the_baseline_has_of_another(night, monkeypatch):
    reference = find_engine(EngineChoice())
    other = replace(reference, kind=replace(reference.kind, name="other"))
    monkeypatch.setattr(night_module, "_engines", lambda request: [reference, other])
    known = {"check": "init", "rule": "skips-parent", "subject": "Layer", "path": "other/a.py"}
    Path("known.json").write_text(json.dumps({"schema": 1, "known": [known]}))
    assert night("--checks", "init", "--baseline", "known.json")[0] == 0
    assert "Fixed" not in Path("reports/latest/summary.md").read_text()


def test_the_stored_history_opens():
    first, second = History(STORED).nights()
    assert first.runs[-1].measurements[0].by_request
    assert [finding.check for finding in second.runs[-1].errors] == ["decoding", "acceptance"]


def test_a_failing_test_is_new_then_known_then_fixed(night):
    args = ("--checks", "gpu_tests", "--fail-on", "new")
    write_tests("def test_sound(): pass\ndef test_kernel(): assert 1 == 2")
    status, said = night(*args)
    assert status == 1
    assert "new error[gpu_tests/test-failed] gpu_tests/test_gpu.py:2" in said
    status, said = night(*args)
    assert (status, "0 new, 1 known, 0 fixed" in said) == (0, True)
    assert night(*args[:2])[0] == 1
    write_tests("def test_kernel(): pass")
    status, said = night(*args)
    assert (status, "0 new, 0 known, 1 fixed" in said) == (0, True)


@pytest.mark.parametrize(
    ("tests", "status", "words"),
    [
        ("import pytest\ndef test_a(): pytest.skip('no GPU')", 3, "every test was skipped: no GPU"),
        ("", 3, "pytest ended with status 5"),
        ("import absent", 1, "gpu_tests/test-failed"),
        ("import os\ndef test_a(): os.kill(os.getpid(), 9)", 1, "killed by signal 9"),
        ("import os\ndef test_a(): os._exit(0)", 3, "gave no results"),
    ],
)
def test_tests_that_prove_nothing_are_no_pass(night, tests, status, words):
    write_tests(tests)
    got, said = night("--checks", "gpu_tests")
    assert (got, words in said) == (status, True), said


def test_the_budget_ends_a_test_and_an_import_that_hang(night, edited):
    write_tests(HANG)
    root = edited(("__init__.py", "__all__", "import time; time.sleep(600)\n__all__"))
    assert night(root, "--checks", "gpu_tests,batch,metadata", "--budget", 0.05)[0] == 3
    checks = tonight("gpu_tests").checks + tonight("reference").checks
    assert ["the time budget ran out" in check.reason for check in checks] == [True] * 3
    assert len(nights()) == 1


def test_a_killed_night_leaves_a_result_a_whole_history_and_no_process(night):
    night("--checks", "gpu_tests")
    write_tests(HANG)

    def wait_for(condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.1)

    def alive():
        command = ["ps", "-o", "stat=", "-p", Path("pid").read_text().strip()]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()[:1] not in "Z"

    with subprocess.Popen(
        [sys.executable, "-m", "mtpcheck", "nightly", "--cpu", "reference"]
    ) as job:
        try:
            wait_for(lambda: Path("pid").exists() and Path("pid").read_text())
        finally:
            job.kill()
    wait_for(lambda: not alive())
    assert len(nights()) == 1
    assert tonight("gpu_tests").interrupted
    assert {check.verdict for check in tonight("reference").checks} == {"not-run"}
    assert "stopped before this check ended" in Path("reports/latest/junit.xml").read_text()


def test_without_a_gpu_it_fails_and_writes_nothing(monkeypatch, capsys):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert main(["nightly"]) == 2
    assert (
        "sees no CUDA device. To run the CPU paths instead, pass --cpu" in capsys.readouterr().err
    )
    assert not Path("reports").exists()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:-40], "cut short"),
        (lambda text: json.dumps({**json.loads(text), "schema": 2}), "format version 2"),
        (lambda text: json.dumps({**json.loads(text), "runs": 1}), "runs cannot be 1"),
        (lambda text: text.replace('"by_request": [', '"by_request": [NaN, '), "or NaN"),
    ],
)
def test_a_damaged_history_is_refused_and_left_as_it_is(night, damage, cause):
    file = Path("nights/night-1.json")
    file.parent.mkdir()
    file.write_text(damage(next(STORED.iterdir()).read_text()))
    status, said = night("--history", "nights", "--checks", "gpu_tests")
    assert (status, cause in said, "nights/night-1.json" in said) == (2, True, True)
    assert list(file.parent.iterdir()) == [file]


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("--tests nowhere", "--tests nowhere is not a folder"),
        ("reference reference", "reference is there 2 times"),
        ("reference --python a --python b", "once for all engines, or once for each"),
        (f"--python {sys.executable}", "no engine is installed for --python"),
        ("--history gpu_tests/test_gpu.py", "cannot keep a history in"),
    ],
)
def test_bad_input(night, args, cause):
    status, said = night(*args.split())
    assert (status, cause in said) == (2, True), said
