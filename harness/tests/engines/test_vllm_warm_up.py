"""vLLM's real warm-up, which only a GPU run starts, with the guard that the adapter puts on it."""

import json
import os
import subprocess
from pathlib import Path

import pytest

import mtpcheck
from mtpcheck._internal.install.environments import python_for

pytestmark = [pytest.mark.engine, pytest.mark.slow]


@pytest.fixture(scope="module", params=["vllm@0.29.0", "vllm@0.35.0"])
def results(request, tiny_model, tmp_path_factory):
    scratch, script = tmp_path_factory.mktemp("warm_up"), "scripts/vllm_warm_up.py"
    env = os.environ | {"PYTHONPATH": str(Path(mtpcheck.__file__).parents[1])}
    env |= {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1"}
    command = [python_for(request.param), Path(__file__).parent / script, scratch, tiny_model]
    done = subprocess.run(command, env=env, cwd=scratch, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    return json.loads((scratch / "warm_up.json").read_text())


def test_without_the_guard_it_writes_out_of_bounds_in_a_short_engine(results):
    (failure,) = results["short, unguarded"]["failures"]
    assert "it writes element 40 of a tensor that has 40" in failure


def test_with_the_guard_a_short_engine_is_sound(results):
    assert results["short"]["failures"] == []


def test_it_still_runs_in_an_engine_that_is_just_long_enough(results):
    assert results["tight"]["failures"] == []
    assert results["tight"]["warm-up steps"] > 0
