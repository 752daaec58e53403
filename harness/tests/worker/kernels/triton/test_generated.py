"""mtpcheck's interpreter and Triton's own agree on seeded, generated kernels, and on NaN."""

import json
import os
import subprocess
import sys
from math import inf, nan
from pathlib import Path

import numpy as np
import pytest

import mtpcheck

pytest.importorskip("triton", reason="not run: triton is not installed")

KERNELS = 300


def run_script(name, *arguments):
    # Triton decides at its import whether to interpret, so the kernels need their own process.
    environment = os.environ | {
        "PYTHONPATH": str(Path(mtpcheck.__file__).parents[1]),
        "TRITON_INTERPRET": "1",
    }
    script = Path(__file__).with_name("scripts") / name
    command = [sys.executable, script, *arguments]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-4000:]
    return json.loads(done.stdout)


def test_an_argmax_over_nan_follows_compiled_code():
    rows_and_results = [
        # The first two were seen on GPUs, and are in vLLM's reports 21876 and 53029.
        (([nan, nan], 1024, -inf), (-inf, 2)),
        (([nan], 8192, nan), (nan, 8191)),
        (([5, nan, 3, 3], 4, -inf), (3, 2)),
        (([5, 1, 3, nan], 4, -inf), (nan, 3)),
        (([-inf], 1024, -inf), (-inf, 0)),
    ]
    got = run_script("argmax_over_nan.py", json.dumps([row for row, _ in rows_and_results]))
    np.testing.assert_array_equal(got, [[result] * 2 for _, result in rows_and_results])


def test_generated_kernels_have_the_same_types_values_and_refusals(tmp_path):
    seeds = run_script("generated_kernels.py", tmp_path, "0", str(KERNELS))
    agreed = {
        name: len(seeds.pop(name, [])) for name in ("agree", "agree, narrowed", "both refuse")
    }
    assert seeds == {}, f"the kernels are in {tmp_path}"
    assert agreed["agree, narrowed"] > KERNELS / 4
    assert 0 < agreed["both refuse"] < KERNELS / 4
