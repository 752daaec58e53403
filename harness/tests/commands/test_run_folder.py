"""An output folder belongs to one run at a time, and holds nothing of an earlier run."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from mtpcheck._internal.cli.main import main
from mtpcheck._internal.commands.run_folder import RunFolder
from mtpcheck._internal.results.model import CheckResult, EngineInfo, Run, Unreached
from mtpcheck_testkit.stored_results import SAMPLE

# It locks a folder, forks a child that outlives it, and prints the child's process id.
HOLDER = """
import os, pathlib, sys, time
from mtpcheck._internal.commands.folder_lock import lock_folder
lock = lock_folder(pathlib.Path(sys.argv[1]))
if os.fork() == 0:
    print(os.getpid(), flush=True)
time.sleep(600)
"""


@contextmanager
def other_run(folder):
    command = [sys.executable, "-c", HOLDER, folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        child = int(process.stdout.readline())
        try:
            yield process
        finally:
            process.kill()
            os.kill(child, signal.SIGKILL)


@pytest.fixture
def used(tmp_path):
    """The folder of an earlier run, with a replay file, a log and line coverage."""
    with RunFolder(tmp_path / "out") as folder:
        folder.save(Run([CheckResult("batch", "pass")]))
        for name in ("replays/batch-1.json", "replays/mine.json", "lcov.info", "worker.log"):
            folder.write(name, "earlier")
    return folder.path


def files_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.mark.parametrize(
    "command",
    [
        ["run", "--checks=init"],
        ["compare", "reference", "reference"],
        ["faults", "--only=no-rollback"],
        ["nightly", "--cpu", "reference", "--history=history"],
        ["report", str(SAMPLE / "night-3")],
    ],
    ids=lambda command: command[0],
)
def test_a_second_run_is_refused_before_it_touches_a_file(used, command, capsys, monkeypatch):
    monkeypatch.chdir(used.parent)
    before = files_in(used)
    with other_run(used):
        assert main([*command, "--out", str(used)]) == 2
    assert f"another mtpcheck run is writing to {used}" in capsys.readouterr().err
    assert files_in(used) == before


def test_a_killed_run_frees_the_folder_though_its_forked_child_lives(used):
    with other_run(used) as process:
        process.kill()
        process.wait()
        assert main(["report", str(used), "--out", str(used)]) == 0


def test_one_process_can_use_a_folder_twice_and_then_leaves_it_to_others(used):
    with RunFolder(used), RunFolder(used):
        pass
    with other_run(used) as process:
        assert process.poll() is None


def test_a_run_removes_the_files_of_an_earlier_run(used):
    RunFolder(used).close()
    assert list(files_in(used)) == ["replays/mine.json"]


def test_a_report_in_a_runs_own_folder_keeps_its_replay_files(used):
    assert main(["report", str(used), "--out", str(used)]) == 0
    assert {"result.json", "replays/batch-1.json"} <= set(files_in(used))
    assert not (used / "lcov.info").exists()


def test_the_line_coverage_of_shards_is_united_in_the_lcov_file(tmp_path):
    engine = EngineInfo("vllm", "root")
    files = [Unreached("a.py", 3, (2, 3), reached=(1,)), Unreached("a.py", 3, (1, 3), reached=(2,))]
    with RunFolder(tmp_path) as folder:
        folder.write_reports([(Run(engine=engine, unreached=[file]), tmp_path) for file in files])
    assert "SF:a.py\nDA:1,1\nDA:2,1\nDA:3,0\n" in (tmp_path / "lcov.info").read_text()


def test_files_of_another_tool_are_not_removed(tmp_path):
    for name in ("lcov.info", "index.html", "result.json"):
        (tmp_path / name).write_text("theirs")
    RunFolder(tmp_path).close()
    assert len(files_in(tmp_path)) == 3
