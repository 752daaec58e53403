"""Strict loading, and the tiny checkpoints."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from mtpref import LLM, CheckpointError, SamplingParams, tiny
from mtpref.models._tiny import TINY_FAMILIES
from mtpref_testkit.judging import worst_logprob_error
from mtpref_testkit.subjects import Subject, acceptance_rate

ENORM = "model.layers.2.enorm.weight"


def write(folder, family="glm4_moe", *options):
    tiny._main([family, str(folder), *options])
    return folder


def tokens(folder):
    [output] = LLM(folder).generate([[5, 17, 3]], SamplingParams(temperature=0, draft_logprobs=0))
    return output.token_ids, output.draft_logprobs


def edit_weights(folder, change):
    weights = {name: w.clone() for name, w in load_file(folder / "model.safetensors").items()}
    change(weights)
    save_file(weights, folder / "model.safetensors")


@pytest.mark.parametrize("family", TINY_FAMILIES)
def test_tiny_checkpoints_draft_imperfectly_and_have_no_trivial_weight(family, tmp_path):
    assert 0.5 < acceptance_rate(LLM(write(tmp_path, family))) < 0.85
    weights = load_file(tmp_path / "model.safetensors")
    assert all(w.unique().numel() > 0.9 * w.numel() for w in weights.values())
    # Two equal weights could be swapped unseen. Only the stored copies of shared ones are equal.
    own = [w for name, w in weights.items() if ".2.embed_" not in name and "head.head" not in name]
    assert len({w.numpy().tobytes() for w in own}) == len(own)


def test_the_command_is_seeded(tmp_path):
    command = [sys.executable, "-m", "mtpref.tiny", "glm4_moe", tmp_path / "a", "--seed", "3"]
    subprocess.run(command, check=True, cwd=Path(tiny.__file__).parents[1], timeout=120)
    write(tmp_path / "b", "glm4_moe", "--seed", "3")
    write(tmp_path / "c", "glm4_moe", "--seed", "4")
    a, b, c = ((tmp_path / name / "model.safetensors").read_bytes() for name in "abc")
    assert a == b != c


@pytest.mark.parametrize(
    ("options", "cause"),
    [([], "not empty"), (["--layers", "0"], "at least 1"), (["--hidden-size", "20"], "of 16")],
)
def test_the_command_refuses_bad_input_and_overwrites_nothing(tmp_path, capsys, options, cause):
    (tmp_path / "config.json").write_text("mine")
    with pytest.raises(SystemExit, match="2"):
        write(tmp_path, "glm4_moe", *options)
    assert cause in capsys.readouterr().err
    assert (tmp_path / "config.json").read_text() == "mine"


def test_shards_load_as_one_file_does(tmp_path):
    sharded = write(tmp_path / "sharded", "glm4_moe", "--shards", "3")
    assert tokens(sharded) == tokens(write(tmp_path / "whole"))
    (sharded / "model-00002-of-00003.safetensors").unlink()
    with pytest.raises(CheckpointError, match=r"model-00002-of-00003\.safetensors cannot be read"):
        LLM(sharded)


def test_ernies_head_can_be_in_its_own_folder_alone(tmp_path):
    expected = tokens(write(tmp_path, "ernie4_5_moe"))
    edit_weights(tmp_path, lambda w: [w.pop(name) for name in list(w) if ".mtp_" in name])
    assert tokens(tmp_path) == expected


def test_stored_copies_of_shared_weights_are_optional_and_used(tmp_path):
    head = "model.layers.2.shared_head.head.weight"
    text, drafts = tokens(write(tmp_path))
    edit_weights(tmp_path, lambda w: w[head].mul_(2))
    assert tokens(tmp_path)[1] != drafts
    edit_weights(tmp_path, lambda w: w.pop(head))
    assert tokens(tmp_path) == (text, drafts)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda w: w.pop(ENORM), f"{ENORM} is missing"),
        (lambda w: w.update({"model.extra.weight": torch.ones(1)}), "not use model.extra.weight"),
        (lambda w: w.update({ENORM: torch.ones(7)}), rf"{ENORM} has shape \[7\].* \[128\]"),
        (lambda w: w.update({ENORM: w[ENORM].to(torch.int8)}), f"{ENORM} is torch.int8"),
    ],
)
def test_a_bad_weight_is_named(tmp_path, change, cause):
    edit_weights(write(tmp_path), change)
    with pytest.raises(CheckpointError, match=cause):
        LLM(tmp_path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda c: c.pop("hidden_size"), "has no 'hidden_size'"),
        (lambda c: c.update(architectures=["LlamaForCausalLM"]), "LlamaForCausalLM is not one of"),
        (lambda c: c.update(rope_scaling={"rope_type": "yarn"}), "rope scaling is not supported"),
        (lambda c: c.update(num_hidden_layers="two"), "wrong kind"),
        (lambda c: c.update(hidden_size="128"), "hidden_size is '128'"),
        (lambda c: c.update(num_key_value_heads=3), "4 attention heads .* 3 KV heads"),
        (lambda c: c.update(num_experts_per_tok=5), "5 of 4 experts"),
        (lambda c: c.update(eos_token_id=[256]), "outside the vocabulary"),
        (lambda c: c.update(attention_bias=False), "not use model.layers.0.self_attn.k_proj.bias"),
    ],
)
def test_a_bad_config_is_explained(tmp_path, change, cause):
    path = write(tmp_path) / "config.json"
    config = json.loads(path.read_text())
    change(config)
    path.write_text(json.dumps(config))
    with pytest.raises(CheckpointError, match=cause):
        LLM(tmp_path)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_cut_or_missing_file_is_named(tmp_path, name):
    path = write(tmp_path) / name
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(CheckpointError, match=name):
        LLM(tmp_path)
    path.unlink()
    with pytest.raises(CheckpointError, match=path.suffix):
        LLM(tmp_path)
    with pytest.raises(CheckpointError, match="no such folder"):
        LLM(tmp_path / "elsewhere")


def test_end_tokens_of_the_generation_config_count(tmp_path):
    text, _ = tokens(write(tmp_path))
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [text[4]]}))
    assert tokens(tmp_path)[0] == text[:5]


def test_openpangu_with_every_switch_turned(tmp_path):
    switches = ("param_sink_with_value", "sandwich_norm", "router_enable_expert_bias")
    subject = Subject.write(tmp_path, "openpangu", dict.fromkeys(switches, False) | {"bias": True})
    assert worst_logprob_error(subject.engine(block_size=5), subject.oracle()) < 1e-5
