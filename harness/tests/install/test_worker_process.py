"""A worker's environment, and the output that is kept when it is lost."""

import sys

import pytest

from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.install.worker_process import RefusedError, SpawnedWorker, WorkerLostError
from mtpcheck._internal.results.replay import EngineChoice


def output_of(script, folder):
    """Start a shell script in place of the interpreter, and return what it wrote."""
    python = folder / "python"
    python.write_text(f"#!/bin/sh\n{script}\n")
    python.chmod(0o755)
    worker = SpawnedWorker(str(python), folder / "worker.log", tiny_model=True)
    try:
        with pytest.raises(WorkerLostError) as raised:
            worker.receive(60)
    finally:
        worker.end()
    return raised.value.output


def test_a_worker_finds_the_programs_of_its_environment(tmp_path):
    assert output_of("command -v python", tmp_path) == str(tmp_path / "python")


def test_a_python_without_numpy_is_refused_with_that_cause(tmp_path):
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nexec {sys.executable} -I -S "$@"\n')
    python.chmod(0o755)
    pool = WorkerPool(find_engine(EngineChoice(python=str(python))), tmp_path / "worker.log")
    with pool, pytest.raises(RefusedError, match=r"No module named 'numpy'.*Give --python"):
        pool.start()


def test_a_deep_stack_keeps_its_innermost_frame(tmp_path):
    heading = "Stack (most recent call first):"
    lines = output_of(f"seq 50; echo '{heading}'; seq 100", tmp_path).splitlines()
    assert (lines[:2], lines[-1]) == ([heading, "1"], "100")
