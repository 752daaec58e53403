"""Loads the tiny checkpoints with vLLM's and FastDeploy's own loaders and modules."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import mtpcheck
from mtpref.models._tiny import TINY_FAMILIES
from mtpref_testkit.logits import TOKENS, engine_logits
from mtpref_testkit.subjects import Subject

pytestmark = pytest.mark.engine


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    return {family: Subject.write(folder / family, family) for family in TINY_FAMILIES}


def run_script(python, script, scratch, *arguments, paths=()):
    paths = [Path(mtpcheck.__file__).parents[1], *paths]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "DO_NOT_TRACK": "1",
        "HF_HUB_OFFLINE": "1",
        "HF_HOME": str(scratch / "hf"),
    }
    command = [python, "-B", Path(__file__).with_name("scripts") / script, scratch, *arguments]
    done = subprocess.run(
        command, cwd=scratch, env=environment, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr[-4000:]


@pytest.fixture(scope="module")
def vllm_errors(vllm_python, checkpoints, tmp_path_factory):
    """Give the largest difference between vLLM's logits and ours, by family and by module."""
    scratch = tmp_path_factory.mktemp("logits")
    folders = [subject.folder for subject in checkpoints.values()]
    run_script(vllm_python, "vllm_logits.py", scratch, json.dumps(TOKENS), *folders)
    vllm_logits, errors = torch.load(scratch / "logits.pt"), {}
    for family, subject in checkpoints.items():
        reference = dict(zip(("target", "head"), engine_logits(subject), strict=True))
        errors[family] = {
            name: (logits - reference[name.split()[0]]).abs().max().item()
            for name, logits in vllm_logits[family].items()
        }
        print(family, errors[family])
    return errors


@pytest.mark.parametrize("module", ["target", "head"])
@pytest.mark.parametrize("family", TINY_FAMILIES)
def test_the_logits_match_vllms(vllm_errors, family, module):
    assert vllm_errors[family][module] < 1e-4


def test_vllms_ernie_head_differs_unless_it_is_corrected(vllm_errors):
    error = vllm_errors["ernie4_5_moe"]["head as shipped"]
    assert error > 0.1, "vLLM's ERNIE head needs no correction any more"


@pytest.mark.parametrize("family", ["glm4_moe", "ernie4_5_moe"])
def test_fastdeploy_loads_every_weight(
    fastdeploy_python, fastdeploy_tree, checkpoints, family, tmp_path
):
    folder = checkpoints[family].folder
    run_script(
        fastdeploy_python, "fastdeploy_weights.py", tmp_path, folder, paths=[fastdeploy_tree]
    )
    stored = load_file(folder / "model.safetensors")
    # FastDeploy's MTP model shares these two weights with the target. Its loader fuses and
    # transposes the others, so the values are compared in sorted order.
    shared = ("model.layers.2.embed_tokens.weight", "model.layers.2.shared_head.head.weight")
    values = torch.cat([tensor.flatten() for name, tensor in stored.items() if name not in shared])
    loaded = np.load(tmp_path / "values.npy")
    np.testing.assert_array_equal(np.sort(loaded), np.sort(values.numpy()))
