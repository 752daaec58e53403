"""The tiny model that FastDeploy gets on a GPU has sizes that its compiled kernels take."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from mtpcheck._internal.install.checkpoints import tiny_checkpoint
from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.results.replay import EngineChoice

pytestmark = pytest.mark.engine


def sizes_in_macro(tree, name):
    """Return the sizes for which a macro of the attention kernels has a branch."""
    source = (tree / "custom_ops/gpu_ops/append_attn/utils.cuh").read_text()
    body = re.search(rf"#define {name}\((?:.*\\\n)+", source)[0]
    return {int(size) for size in re.findall(r"(?:case|==) (\d+)", body)}


def test_only_the_gpus_model_has_heads_that_the_kernels_take(fastdeploy_tree):
    on_gpu = find_engine(EngineChoice(str(fastdeploy_tree), device="gpu"))
    on_cpu = replace(on_gpu, choice=replace(on_gpu.choice, device=None))
    gpu, cpu = (json.loads(Path(e.checkpoint, "config.json").read_text()) for e in (on_gpu, on_cpu))
    for macro in ("DISPATCH_HEAD_DIM", "DISPATCH_GQA_HEAD_DIM"):
        assert gpu["head_dim"] in sizes_in_macro(fastdeploy_tree, macro)
        assert cpu["head_dim"] not in sizes_in_macro(fastdeploy_tree, macro)
    group = gpu["num_attention_heads"] // gpu["num_key_value_heads"]
    assert group in sizes_in_macro(fastdeploy_tree, "DISPATCH_GQA_GROUP_SIZE")
    assert on_cpu.checkpoint == str(tiny_checkpoint())
