"""An engine that does not import, dies or hangs, and a user who stops the run."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from mtpcheck._internal.commands.faults.definitions import load_faults
from mtpcheck._internal.results.result_file import load_run

BATCH = "engine/_batch.py"
CONDENSE = '        """Close the gaps with the last rows."""\n'
UNSWAPPED = load_faults(["logit-bias-not-swapped"])[0].edits
pytestmark = pytest.mark.xdist_group("lost workers")

LAWS = ("--checks", "batch,metadata", "--profile", "quick")


def at_a_gap(statements):
    """An edit that runs these statements when the batch has a gap to close."""
    guard = "        if None in self.request_ids[: self.num_reqs]:\n"
    return BATCH, CONDENSE, f"{CONDENSE}{guard}            {statements}\n"


def hang_with_a_child(pids):
    """The hang holds the interpreter's lock, so no thread of the worker can help."""
    return at_a_gap(
        "import os, subprocess; child = subprocess.Popen(['sleep', '600']); "
        f"open({str(pids)!r}, 'a').write(f'{{os.getpid()}} {{child.pid}} '); sum(range(10**12))"
    )


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
    return bool(state.strip()) and not state.strip().startswith("Z")


def test_an_engine_that_cannot_be_imported_keeps_its_source_findings(checked, edited):
    broken = ("_llm.py", "import os\n", "import os\nimport not_installed\n")
    done = checked("run", edited(broken), "--checks", "calls,batch")
    assert (done.returncode, done.verdicts) == (3, {"calls": "pass", "batch": "not-run"})
    assert "No module named 'not_installed'" in done.stdout
    assert "<error" in (done.out / "junit.xml").read_text()


def test_a_skip_that_is_allowed_does_not_fail(checked, edited):
    root = edited(("__init__.py", "from mtpref._errors", "from not_installed"))
    done = checked("run", root, "--checks", "init,batch", "--allow-skip", "batch")
    assert (done.returncode, done.verdicts) == (0, {"init": "pass", "batch": "not-run"})
    assert "<skipped" in (done.out / "junit.xml").read_text()


def test_a_death_at_import_is_no_finding(checked, edited):
    done = checked("run", edited(("_llm.py", "import os\n", "import os\nos._exit(7)\n")), *LAWS)
    assert (done.returncode, done.run.findings) == (3, [])
    assert "exited with status 7" in done.stdout


@pytest.fixture(scope="module", params=[1, 2], ids=["one job", "two jobs"])
def segfaulted(request, checked, edited):
    root = edited(*UNSWAPPED, at_a_gap("import ctypes; ctypes.string_at(0)"))
    return checked("run", root, *LAWS, "--jobs", request.param)


def test_the_run_goes_on_after_a_death(segfaulted):
    assert (segfaulted.returncode, segfaulted.verdicts) == (
        1,
        {"batch": "fail", "metadata": "pass"},
    )
    assert [finding.rule for finding in segfaulted.run.findings] == ["wrong-owner", "worker-died"]


def test_a_death_is_a_finding_at_the_engines_function(segfaulted):
    death = segfaulted.run.findings[1]
    assert (death.path, death.subject) == (f"mtpref/{BATCH}", "condense()")
    assert "Segmentation fault" in death.message


def test_a_death_has_the_stack_of_its_own_worker_alone(segfaulted):
    assert segfaulted.run.findings[1].traceback.count("Fatal Python error") == 1


def test_a_death_comes_again_in_its_replay(segfaulted, mtpcheck):
    assert mtpcheck("replay", segfaulted.out / segfaulted.run.findings[1].replay).returncode == 1


def test_a_hang_is_a_finding_with_its_stack(checked, edited, tmp_path):
    pids = tmp_path / "pids"
    done = checked("run", edited(hang_with_a_child(pids)), *LAWS, "--timeout", "8")
    assert (done.returncode, done.verdicts) == (1, {"batch": "fail", "metadata": "pass"})
    assert [(f.rule, f.subject) for f in done.run.findings] == [("hang", "condense()")]
    wait_for(lambda: not any(map(alive, pids.read_text().split())))


@pytest.mark.parametrize(
    ("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)]
)
@pytest.mark.parametrize("jobs", ["1", "2"])
def test_a_stopped_run_keeps_its_findings_and_leaves_no_process(
    edited, tmp_path, stop, status, jobs
):
    pids, out = tmp_path / "pids", tmp_path / "out"
    root = edited(*UNSWAPPED, hang_with_a_child(pids))
    with subprocess.Popen(
        [sys.executable, "-m", "mtpcheck", "run", root, *LAWS, "--out", out, "--jobs", jobs],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env={**os.environ, "TMPDIR": str(tmp_path)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            wait_for(lambda: pids.exists() and pids.read_text())
            wait_for(lambda: load_run(out / "result.json").findings)
            started = [str(child.pid) for child in psutil.Process(process.pid).children(True)]
        finally:
            process.send_signal(stop)
        said = process.communicate(timeout=60)[0]
    assert process.returncode == status
    assert "Traceback" not in said
    assert ("Stopped" in said) == (status == 130)
    run = load_run(out / "result.json")
    assert run.interrupted
    # With two jobs `metadata` runs beside `batch`, and may have ended.
    assert [check.verdict for check in run.checks] in (["fail", "not-run"], ["fail", "pass"])[
        : int(jobs)
    ]
    assert (out / run.findings[0].replay).exists()
    wait_for(lambda: not any(map(alive, [*started, *pids.read_text().split()])))
    wait_for(lambda: not list(tmp_path.glob("mtpcheck-*")))
