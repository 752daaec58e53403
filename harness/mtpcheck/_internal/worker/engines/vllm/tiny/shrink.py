"""Shrinks a model's config, and keeps one layer of each kind. It knows no architecture."""

from typing import Any

Json = dict[str, Any]

VOCAB_SIZE = 256
_FEWEST_LAYERS, _MOST_LAYERS = 2, 4
_LAYER_COUNTS = ("num_hidden_layers", "num_layers", "n_layer")
_MTP_LAYER_COUNTS = ("num_nextn_predict_layers", "mtp_num_hidden_layers")
#: The greatest value of each key. A key that is absent, smaller or no number stays as it is.
_LIMITS = {
    name: limit
    for limit, names in {
        1024: "max_position_embeddings model_max_length max_seq_len n_positions",
        # vLLM takes only a few widths of latent and rotary key together, of which 320 is the least.
        256: "vocab_size vocab_size_per_layer_input unpadded_vocab_size output_vocab_size "
        "kv_lora_rank",
        128: "hidden_size out_hidden_size intermediate_size ffn_hidden_size intermediate_size_mlp "
        "dense_intermediate_size projector_hidden_size n_embd",
        64: "mamba_d_ssm",
        32: "head_dim v_head_dim swa_head_dim swa_v_head_dim global_head_dim qk_nope_head_dim "
        "q_lora_rank moe_intermediate_size expert_ffn_hidden_size share_expert_dim "
        "shared_expert_intermediate_size moe_shared_expert_intermediate_size "
        "shared_intermediate_size hidden_size_per_layer_input hc_lowrank",
        # Requests of the laws outgrow such a window, and it does not end with a block.
        24: "sliding_window sliding_window_size attention_chunk_size",
        16: "linear_key_head_dim linear_value_head_dim linear_head_dim mamba_head_dim mamba_d_head "
        "ssm_state_size mamba_d_state state_size chunk_size mamba_chunk_size rotary_dim",
        8: "mamba_n_heads",
        4: "num_attention_heads num_heads swa_num_attention_heads num_sliding_attention_heads "
        "num_experts n_routed_experts num_local_experts moe_num_experts mtp_num_experts n_head",
        2: "num_key_value_heads num_attention_groups swa_num_key_value_heads "
        "num_global_key_value_heads linear_num_value_heads linear_num_heads mamba_num_heads "
        "num_experts_per_tok num_experts_per_token moe_k moe_topk moe_top_k top_k_experts "
        "mtp_num_experts_per_tok zero_expert_num full_attention_interval layer_group_size "
        "sliding_window_pattern max_window_layers",
        1: "linear_num_key_heads n_group num_expert_group topk_group n_groups mamba_n_groups "
        "n_shared_experts num_shared_experts moe_num_shared_experts first_k_dense_replace "
        "moe_layer_start_index moe_layer_end_index depth expand mamba_expand",
    }.items()
    for name in names.split()
}
#: Keys that a tiny model must not have: code to run, quantisation, and sizes that are derived.
_DROPPED = (
    "auto_map", "quantization_config", "transformers_version", "qk_head_dim", "per_layer_config",
    "dtype", "torch_dtype", "id2label", "label2id", "_name_or_path",
)  # fmt: skip
_SPECIAL_TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}


def text_part(config: Json) -> Json:
    """Return the part of a config that describes the language model."""
    parts = (config.get(name) for name in ("text_config", "llm_config", "language_config"))
    return next((part for part in parts if isinstance(part, dict)), config)


def shrunk(config: Json) -> Json:
    small = _shrunk_part(config)
    text = text_part(small)
    text |= _SPECIAL_TOKENS
    # With its embedding as its head, a model with random weights only repeats its last token.
    small["tie_word_embeddings"] = text["tie_word_embeddings"] = False
    if text.get("kv_lora_rank"):
        text["num_key_value_heads"] = text["num_attention_heads"]
        if text_part(config).get("head_dim") == text.get("qk_rope_head_dim"):
            text["head_dim"] = text.get("qk_rope_head_dim")
    _fit_rotary_sections(text)
    return small


def with_mtp_layers(config: Json, layers: int) -> Json:
    """Return the config with this many MTP layers, under each key that a model may read."""
    counts, text = dict.fromkeys(_MTP_LAYER_COUNTS, layers), text_part(config)
    target_layers, old_layers = text.get("num_hidden_layers", 0), mtp_layers_of(text)
    changes: Json = dict(counts)
    for key, value in text.items():  # A list by layer may go on with the MTP layers.
        if old_layers and isinstance(value, list) and len(value) == target_layers + old_layers:
            changes[key] = (value + value[-1:] * layers)[: target_layers + layers]
    if text is config:
        return config | changes
    return {
        key: text | changes if value is text else value for key, value in config.items()
    } | counts


def mtp_layers_of(config: Json) -> int:
    return int(max(text_part(config).get(key) or 0 for key in _MTP_LAYER_COUNTS))


def _shrunk_part(config: Json) -> Json:
    small: Json = {}
    for key, value in config.items():
        if isinstance(value, dict):
            small[key] = _shrunk_part(value)
        elif type(value) is not int:
            small[key] = value
        elif key.endswith(("token_id", "token_index")):
            small[key] = min(value, VOCAB_SIZE - 1)
        else:
            small[key] = min(value, _LIMITS.get(key, value))
    return {
        key: value for key, value in (small | _fewer_layers(small)).items() if key not in _DROPPED
    }


def _fewer_layers(config: Json) -> Json:
    """Keep the first layer of each kind, in the number of layers and in each list by layer."""
    counts = [key for key in _LAYER_COUNTS if type(config.get(key)) is int]
    if not counts:
        return {}
    if (layers := config[counts[0]]) <= _FEWEST_LAYERS:
        return {}
    # A list may go on with the MTP layers.
    lengths = (layers, layers + mtp_layers_of(config))
    lists = {
        key: list(value)
        for key, value in config.items()
        if isinstance(value, str if key.endswith("override_pattern") else list)
        and len(value) in lengths
    }
    kinds = [
        str([values[n] for key, values in lists.items() if _names_kinds(values)])
        for n in range(layers)
    ]
    kept = sorted({kinds.index(kind) for kind in kinds})[:_MOST_LAYERS]
    others = [n for n in range(layers) if n not in kept]
    kept = sorted(kept + others[: max(_FEWEST_LAYERS - len(kept), 0)])
    shorter = {key: [values[n] for n in kept] + values[layers:] for key, values in lists.items()}
    patterns = {key: "".join(shorter[key]) for key in lists if isinstance(config[key], str)}
    return {**dict.fromkeys(counts, len(kept)), **shorter, **patterns}


def _names_kinds(values: list[Any]) -> bool:
    """Say whether a list by layer tells kinds of layer apart, and does not only tune them."""
    return all(isinstance(value, str) or value in (0, 1) for value in values)


def _fit_rotary_sections(text: Json) -> None:
    """Make the three sections of a multimodal rotary embedding add up to the smaller head."""
    for rope in (text.get("rope_parameters"), text.get("rope_scaling")):
        if isinstance(rope, dict) and "mrope_section" in rope:
            head = text.get("head_dim") or text["hidden_size"] // text["num_attention_heads"]
            share = rope.get("partial_rotary_factor") or text.get("partial_rotary_factor") or 1
            pairs = int(head * share) // 2
            rope["mrope_section"] = [pairs - 2 * (pairs // 3), pairs // 3, pairs // 3]
