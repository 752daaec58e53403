"""The config of a tiny GLM-4.5 with one MTP layer, for laws that need a config but no weights."""

import json
from pathlib import Path

VOCAB_SIZE = 128
MAX_LEN = 128
DRAFT_TOKENS = 2

_CONFIG = {
    "architectures": ["Glm4MoeForCausalLM"],
    "model_type": "glm4_moe",
    "torch_dtype": "float32",
    "vocab_size": VOCAB_SIZE,
    "max_position_embeddings": MAX_LEN,
    "hidden_size": 64,
    "intermediate_size": 64,
    "head_dim": 32,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "num_hidden_layers": 1,
    "num_nextn_predict_layers": 1,
    "first_k_dense_replace": 1,
    "n_routed_experts": 2,
    "n_shared_experts": 1,
    "num_experts_per_tok": 1,
    "moe_intermediate_size": 32,
    "eos_token_id": 1,
    "pad_token_id": 0,
}


def write_config(folder: Path, **changes: int | None) -> str:
    """Write `config.json` with these changes, and return its folder as the model's path."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(_CONFIG | changes))
    return str(folder)
