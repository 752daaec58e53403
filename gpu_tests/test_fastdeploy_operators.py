"""FastDeploy on a GPU: our interpreter and stand-ins against its operators, and the laws without.

FASTDEPLOY_PYTHON names an interpreter with paddlepaddle-gpu and a compiled FastDeploy. If that is
an installed wheel, FASTDEPLOY_SOURCE names the checkout that it was built from. The C++ is parsed
under the Python that runs these tests, so only that one needs libclang.
"""

import json
import os
import subprocess
from pathlib import Path

import pytest

import mtpcheck
from mtpcheck._internal.install.checkpoints import tiny_checkpoint
from mtpcheck._internal.install.cuda_parser.command import parser_environment
from mtpcheck._internal.worker.engines.fastdeploy.spec import FASTDEPLOY

pytestmark = pytest.mark.engine

HARNESS = Path(mtpcheck.__file__).parent
HASHES = HARNESS / "_internal/worker/engines/fastdeploy/operators/hashes.json"
STAND_INS = json.loads(HASHES.read_text())
PADDLES = ("fused_rms_norm", "fused_bias_act", "top_p_sampling")
NOT_SHADOWED = {
    "get_block_shape_and_split_kv_block": "its stand-in has nothing to do",
    "set_data_ipc": "its stand-in has nothing to do",
    **{name: "it only writes to a message queue" for name in STAND_INS if "save_output" in name},
}


@pytest.fixture(scope="module")
def python(gpu):
    if not os.environ.get("FASTDEPLOY_PYTHON"):
        pytest.skip("not run: FASTDEPLOY_PYTHON does not name a compiled FastDeploy's interpreter")
    return os.environ["FASTDEPLOY_PYTHON"]


@pytest.fixture(scope="module")
def checkpoint(python):
    return tiny_checkpoint(head_size=FASTDEPLOY.gpu_head_size)


@pytest.fixture(scope="module")
def shadow(python, checkpoint, tmp_path_factory):
    pytest.importorskip("clang.cindex", reason="not run: libclang is not installed")
    scratch = tmp_path_factory.mktemp("shadow")
    (scratch / "mtpcheck").symlink_to(HARNESS)  # and nothing else of this environment
    script = HARNESS.parent / "tests/engines/scripts/fastdeploy_shadow.py"
    environment = os.environ | parser_environment() | {"PYTHONPATH": str(scratch)}
    command = [python, script, scratch, checkpoint, "gpu"]
    if source := os.environ.get("FASTDEPLOY_SOURCE"):
        command.append(Path(source).resolve())
    subprocess.run(command, cwd=scratch, env=environment, check=True, timeout=1200)
    return json.loads((scratch / "shadow.json").read_text())


@pytest.mark.parametrize("name", [*STAND_INS, *PADDLES])
def test_a_stand_in_does_what_its_operator_does(shadow, name):
    if name in NOT_SHADOWED:
        pytest.skip(f"not run: {NOT_SHADOWED[name]}")
    if name not in shadow["calls"]:
        pytest.skip("not run: this FastDeploy did not call it")
    assert not [place for place in shadow["differences"] if place.startswith(f"{name}:")]


def test_each_interpreted_operator_does_what_the_compiled_one_does(shadow):
    """The checkout decides which operators these are, so they cannot be parameters."""
    interpreted = set(shadow["calls"]) - {*STAND_INS, *PADDLES}
    assert interpreted
    assert not shadow["not_run"]
    assert not [place for place in shadow["differences"] if place.split(":")[0] in interpreted]


def test_the_laws_run_on_the_real_kernels(python, checked):
    options = ("--device", "gpu", "--profile", "quick")
    done = checked(
        "run", "fastdeploy", "--python", python, "--checks", "decoding,sampling", *options
    )
    assert "not-run" not in done.verdicts.values()
    assert not any("NumPy" in text for text in done.run.engine.stand_ins)
