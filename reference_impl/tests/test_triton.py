"""The Triton kernels with no GPU. Triton picks its mode as it is imported, hence subprocesses."""

import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).parents[2]
SHARED_MEMORY = 99 * 1024  # the least that a GPU of these generations lets a program have


def run(*arguments, **environment):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "reference_impl")} | environment
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=ROOT,
        env=environment,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
    return done.stdout


def run_gpu_tests(tmp_path, **environment):
    """The names of the tests that ran, and the reasons of those that did not."""
    report = tmp_path / "junit.xml"
    run(
        "-m", "pytest", "gpu_tests", "-p", "no:cacheprovider", f"--junitxml={report}", **environment
    )
    cases = list(ElementTree.parse(report).iter("testcase"))
    ran = {case.get("name").split("[")[0] for case in cases if case.find("skipped") is None}
    return ran, {skip.get("message") for case in cases for skip in case.iter("skipped")}


def test_kernels_and_the_whole_engine_in_the_interpreter(tmp_path):
    ran, _ = run_gpu_tests(tmp_path, TRITON_INTERPRET="1", OMP_NUM_THREADS="1")
    kernels = ["attention", "write_kv", "verify_greedy", "rejection_sample", "gather_ragged"]
    assert {f"test_{name}" for name in [*kernels, "schedules_equal_the_oracle"]} <= ran


def test_without_a_gpu_the_gpu_tests_skip_with_a_reason(tmp_path):
    _, reasons = run_gpu_tests(tmp_path, TRITON_INTERPRET="0", CUDA_VISIBLE_DEVICES="")
    assert any("sees no CUDA GPU" in reason for reason in reasons)


def test_every_kernel_compiles_for_sm_80_and_sm_90(tmp_path):
    environment = {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    result = json.loads(run("-m", "mtpref_testkit.compile_kernels", **environment))
    assert len(result["defined"]) == 6
    assert {(c["kernel"], c["architecture"]) for c in result["compiled"]} == {
        (kernel, architecture) for kernel in result["defined"] for architecture in (80, 90)
    }
    assert all(c["cubin_bytes"] and c["shared_bytes"] < SHARED_MEMORY for c in result["compiled"])


def test_the_gpu_benchmarks_contenders_compute_the_same():
    printed = run("benchmarks/engines/reference_gpu.py", TRITON_INTERPRET="1")
    assert printed.count(": ran mtpref; ") == 7
