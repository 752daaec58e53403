"""The engine's models against transformers', which has GLM-4.5 and ERNIE 4.5 but no openPangu."""

import pytest
import torch
from transformers import AutoModelForCausalLM
from transformers.modeling_layers import MtpModel

from mtpref import LLM, SamplingParams
from mtpref_testkit.logits import TOKENS, engine_logits
from mtpref_testkit.subjects import Subject

VARIANTS = {
    "glm": ("glm4_moe", {}),
    "glm, grouped experts": (
        "glm4_moe",
        {"n_routed_experts": 12, "n_group": 4, "topk_group": 2, "num_experts_per_tok": 3},
    ),
    "glm, every switch turned": (
        "glm4_moe",
        {"attention_bias": False, "use_qk_norm": True, "norm_topk_prob": False, "head_dim": 48},
    ),
    "ernie": ("ernie4_5_moe", {}),
    "ernie, tied head, experts in every other layer": (
        "ernie4_5_moe",
        {"tie_word_embeddings": True, "moe_layer_interval": 2, "moe_num_shared_experts": 0},
    ),
}


def load(subject):
    model, report = AutoModelForCausalLM.from_pretrained(subject.folder, output_loading_info=True)
    assert not report["missing_keys"]
    return model.requires_grad_(False)


@pytest.mark.parametrize("variant", VARIANTS)
def test_target_logits(variant, tmp_path):
    subject = Subject.write(tmp_path, *VARIANTS[variant], layers=4)
    theirs = load(subject)(torch.tensor([TOKENS[:-1]])).logits[0]
    ours, _ = engine_logits(subject)
    print(variant, (ours - theirs).abs().max().item())
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4)
    torch.testing.assert_close(
        subject.oracle().logits(TOKENS[:-1]).float(), theirs, rtol=0, atol=1e-4
    )


@pytest.mark.parametrize("family", ["glm4_moe", "ernie4_5_moe"])
def test_head_logits(family, tmp_path):
    subject = Subject.write(tmp_path, family, {"use_qk_norm": True})
    model = load(subject)
    if family == "glm4_moe":  # Transformers knows the MTP layer's number in real checkpoints only.
        model._keys_to_ignore_on_load_unexpected = [r"model\.layers\.2\..*"]
    head = MtpModel.from_pretrained(model)
    ids = torch.tensor([TOKENS])
    hidden = model.model(ids[:, :-1]).last_hidden_state
    positions = torch.arange(1, len(TOKENS))[None]
    theirs = model.lm_head(head.forward_layer(0, hidden, positions, None, input_ids=ids[:, 1:]))[0]
    _, ours = engine_logits(subject, mask_first_embedding=False)
    print(family, (ours - theirs).abs().max().item())
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4)


@pytest.mark.parametrize("family", ["glm4_moe", "ernie4_5_moe"])
def test_a_checkpoint_that_transformers_saved_generates_the_same(family, tmp_path):
    no_head = {"num_nextn_predict_layers": 0}
    model = load(Subject.write(tmp_path / "tiny", family, no_head))
    model.save_pretrained(tmp_path / "saved", max_shard_size="500KB")
    theirs = model.generate(torch.tensor([TOKENS]), max_new_tokens=12, repetition_penalty=1.3)
    params = SamplingParams(temperature=0, max_tokens=12, repetition_penalty=1.3)
    [ours] = LLM(tmp_path / "saved", num_speculative_tokens=0).generate([TOKENS], params)
    assert ours.token_ids == theirs[0, len(TOKENS) :].tolist()
