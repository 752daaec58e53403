"""Tiny seeded checkpoints, laid out as the real ones are."""

import json
from pathlib import Path

from torch import Tensor

from mtpref.models._checkpoint import INDEX_FILE
from mtpref.models._families import Json, parse_config
from mtpref.models._model import Model
from mtpref.models._random_weights import RandomWeights
from mtpref.models._weights import Weights

_EXPERTS = {
    "n_routed_experts": 4,
    "n_shared_experts": 1,
    "num_experts_per_tok": 2,
    "first_k_dense_replace": 1,
    "norm_topk_prob": True,
    "routed_scaling_factor": 1.5,
}
TINY_FAMILIES: dict[str, Json] = {
    "glm4_moe": {
        "architectures": ["Glm4MoeForCausalLM"],
        "model_type": "glm4_moe",
        "partial_rotary_factor": 0.5,
        "attention_bias": True,
        "use_qk_norm": False,  # FastDeploy would leave the MTP layer's two norms unloaded.
        "n_group": 1,
        "topk_group": 1,
        **_EXPERTS,
    },
    "ernie4_5_moe": {
        "architectures": ["Ernie4_5_MoeForCausalLM"],
        "model_type": "ernie4_5_moe",
        "rope_theta": 500000.0,
        "use_bias": False,
        "moe_num_experts": 4,
        "moe_num_shared_experts": 1,
        "moe_k": 2,
        "moe_layer_start_index": 1,
        "moe_layer_interval": 1,
        "moe_use_aux_free": True,
    },
    "openpangu": {
        "architectures": ["PanguProMoEV2ForCausalLM"],
        "model_type": "pangu_ultra_moe",  # the only type for which vLLM looks for the MTP layer
        "auto_map": {"AutoConfig": "configuration_pangu.PanguConfig"},
        "qk_rope_dim": 16,
        "qk_nope_dim": 16,
        "v_channels": 16,
        "param_sink_number": 16,
        "param_sink_with_value": True,
        "sandwich_norm": True,
        "router_enable_expert_bias": True,
        **_EXPERTS,
    },
}
_PANGU_CONFIG_CLASS = '''"""Lets transformers, which does not know openPangu, read config.json."""

from transformers import PretrainedConfig


class PanguConfig(PretrainedConfig):
    model_type = "pangu_ultra_moe"
'''


def tiny_config(
    family: str, *, layers: int = 2, hidden_size: int = 128, mtp_layers: int = 1
) -> Json:
    config = {
        "vocab_size": 256,
        "hidden_size": hidden_size,
        "intermediate_size": 2 * hidden_size,
        "moe_intermediate_size": hidden_size // 2,
        "num_hidden_layers": layers,
        "num_nextn_predict_layers": mtp_layers,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": hidden_size // 4,
        "hidden_act": "silu",
        "max_position_embeddings": 1024,
        "rms_norm_eps": 1e-5,
        "rope_theta": 10000.0,
        "tie_word_embeddings": False,
        "pad_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 2,
        "torch_dtype": "float32",
    } | TINY_FAMILIES[family]
    if family == "ernie4_5_moe":
        config["moe_layer_end_index"] = layers - 1
    if family == "openpangu":
        del config["head_dim"]
    return config


def write_checkpoint(folder: Path, raw: Json, seed: int = 0, shards: int = 1) -> None:
    """Write a checkpoint for the `config.json` in `raw`."""
    family, config = parse_config(raw)
    source = RandomWeights(config, seed)
    Model(config, Weights(source))  # It asks for every weight that it needs.
    named = dict(source.made)
    if not config.mtp_shares_norm:  # These families store both again for each MTP layer.
        head = named.get("lm_head.weight", named["embed_tokens.weight"])
        for depth in range(len(config.mtp_layers)):
            named[f"mtp.{depth}.embed_tokens.weight"] = named["embed_tokens.weight"].clone()
            named[f"mtp.{depth}.shared_head.head.weight"] = head.clone()
    tensors = {family.stored_names(name, config)[0]: tensor for name, tensor in named.items()}

    _write_model(folder, raw, tensors, shards)
    _write_tokenizer(folder, config.vocab_size)
    if "auto_map" in raw:
        (folder / "configuration_pangu.py").write_text(_PANGU_CONFIG_CLASS)
    if raw["model_type"] == "ernie4_5_moe" and config.mtp_layers:
        # FastDeploy reads ERNIE's MTP layer as a model of its own, and vLLM from the main files.
        head_config = {"num_hidden_layers": 1, "moe_layer_start_index": 1, "moe_layer_end_index": 0}
        head_tensors = {name: tensor for name, tensor in tensors.items() if ".mtp_" in name}
        _write_model(folder / "mtp", raw | head_config, head_tensors, shards=1)


def _write_model(folder: Path, raw: Json, tensors: dict[str, Tensor], shards: int) -> None:
    from safetensors.torch import save_file

    folder.mkdir(parents=True, exist_ok=True)
    _write_json(folder / "config.json", raw)
    names = sorted(tensors)
    weight_map: dict[str, str] = {}
    for shard in range(shards):
        numbering = f"-{shard + 1:05}-of-{shards:05}" if shards > 1 else ""
        file = f"model{numbering}.safetensors"
        part = {name: tensors[name].contiguous() for name in names[shard::shards]}
        save_file(part, folder / file, metadata={"format": "pt"})
        weight_map |= dict.fromkeys(part, file)
    if shards > 1:
        size = sum(tensor.nbytes for tensor in tensors.values())
        _write_json(
            folder / INDEX_FILE, {"metadata": {"total_size": size}, "weight_map": weight_map}
        )


def _write_tokenizer(folder: Path, vocab_size: int) -> None:
    """Token 17 is the word "t17". Servers do not start without a tokenizer."""
    words = {f"t{token}": token for token in range(vocab_size)}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": words, "unk_token": "t0"},
    }
    _write_json(folder / "tokenizer.json", tokenizer)
    _write_json(folder / "tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast"})


def _write_json(path: Path, content: Json) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n")
