"""mtpcheck's interpreter and Triton's own agree on seeded, generated kernels."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import mtpcheck

pytest.importorskip("triton", reason="not run: triton is not installed")

KERNELS = 300


def test_generated_kernels_have_the_same_types_values_and_refusals(tmp_path):
    # Triton decides at its import whether to interpret, so the kernels need their own process.
    environment = os.environ | {
        "PYTHONPATH": str(Path(mtpcheck.__file__).parents[1]),
        "TRITON_INTERPRET": "1",
    }
    script = Path(__file__).with_name("scripts") / "generated_kernels.py"
    command = [sys.executable, script, tmp_path, "0", str(KERNELS)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-4000:]
    seeds = json.loads(done.stdout)
    agreed = {
        name: len(seeds.pop(name, [])) for name in ("agree", "agree, narrowed", "both refuse")
    }
    assert seeds == {}, f"the kernels are in {tmp_path}"
    assert agreed["agree, narrowed"] > KERNELS / 4
    assert 0 < agreed["both refuse"] < KERNELS / 4
