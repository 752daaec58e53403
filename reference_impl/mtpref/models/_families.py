"""What each family's `config.json` means, and what it calls its weights."""

import re
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

from mtpref._errors import CheckpointError
from mtpref.models._config import KVGroup, LayerConfig, ModelConfig, MoEConfig

Json = dict[str, Any]


@dataclass(frozen=True)
class Family:
    parse: Callable[[Json], ModelConfig]
    # From the engine's name of a weight to the names that a file may have for it, usual one first.
    stored_names: Callable[[str, ModelConfig], list[str]]


def _shared_settings(raw: Json, theta: float) -> Json:
    rope = raw.get("rope_parameters") or raw.get("rope_scaling") or {}
    unsupported = {
        "rope scaling": rope.get("rope_type", rope.get("type", "default")) != "default",
        f"hidden_act {raw.get('hidden_act')!r}": raw.get("hidden_act", "silu") != "silu",
        "quantization_config": raw.get("quantization_config"),
        "use_bias": raw.get("use_bias"),
        "mlp_bias": raw.get("mlp_bias"),
        "latent attention (kv_lora_rank)": raw.get("kv_lora_rank"),
        "interleaved_sliding_window": raw.get("interleaved_sliding_window"),
    }
    for what, present in unsupported.items():
        if present:
            raise CheckpointError(f"{what} is not supported")
    eos = raw.get("eos_token_id")
    return {
        "vocab_size": raw["vocab_size"],
        "hidden_size": raw["hidden_size"],
        "mlp_width": raw["intermediate_size"],
        "num_heads": raw["num_attention_heads"],
        "num_kv_heads": raw.get("num_key_value_heads") or raw["num_attention_heads"],
        "max_positions": raw["max_position_embeddings"],
        "norm_eps": raw.get("rms_norm_eps", 1e-5),
        "rope_theta": rope.get("rope_theta", raw.get("rope_theta", theta)),
        "eos_token_ids": (eos,) if isinstance(eos, int) else tuple(eos or ()),
    }


def _head_dim(raw: Json) -> int:
    return int(raw.get("head_dim") or raw["hidden_size"] // raw["num_attention_heads"])


def _num_mtp_layers(raw: Json) -> int:
    return int(raw.get("num_nextn_predict_layers", raw.get("num_mtp_layers")) or 0)


def _dense_then_moe(raw: Json, group: KVGroup, moe: MoEConfig) -> Json:
    """The layers of a family whose MTP layers are numbered on from the target's."""
    count = raw["num_hidden_layers"]
    layers = tuple(
        LayerConfig(group, moe if index >= raw["first_k_dense_replace"] else None)
        for index in range(count + _num_mtp_layers(raw))
    )
    return {"layers": layers[:count], "mtp_layers": layers[count:]}


def _sigmoid_moe(raw: Json, *, has_bias: bool, **grouping: Any) -> MoEConfig:
    return MoEConfig(
        num_experts=raw["n_routed_experts"],
        top_k=raw["num_experts_per_tok"],
        width=raw["moe_intermediate_size"],
        num_shared=raw["n_shared_experts"] or 0,
        bias_shape=(raw["n_routed_experts"],) if has_bias else None,
        normalize=raw.get("norm_topk_prob", True),
        scale=raw.get("routed_scaling_factor", 1.0),
        **grouping,
    )


def _parse_glm(raw: Json) -> ModelConfig:
    moe = _sigmoid_moe(
        raw, has_bias=True, num_groups=raw.get("n_group", 1), top_groups=raw.get("topk_group", 1)
    )
    rotary = {**raw, **(raw.get("rope_parameters") or {})}.get("partial_rotary_factor", 0.5)
    return ModelConfig(
        **_shared_settings(raw, theta=10000.0),
        **_dense_then_moe(raw, KVGroup(), moe),
        head_dim=_head_dim(raw),
        value_dim=_head_dim(raw),
        rotary_dim=int(_head_dim(raw) * rotary),
        tied_head=raw.get("tie_word_embeddings", False),
        qkv_bias=raw.get("attention_bias", False),
        q_norm=raw.get("use_qk_norm", False),
        k_norm=raw.get("use_qk_norm", False),
    )


def _glm_names(name: str, config: ModelConfig) -> list[str]:
    if match := re.fullmatch(r"mtp\.(\d+)\.(.*)", name):
        name = f"layers.{len(config.layers) + int(match[1])}.{match[2]}"
    return [name if name.startswith("lm_head.") else f"model.{name}"]


def _parse_ernie(raw: Json) -> ModelConfig:
    moe = MoEConfig(
        num_experts=raw["moe_num_experts"],
        top_k=raw["moe_k"],
        width=raw["moe_intermediate_size"],
        num_shared=raw.get("moe_num_shared_experts", 2),
        bias_shape=(1, raw["moe_num_experts"]),
        softmax=True,
    )
    count, last = raw["num_hidden_layers"], raw.get("moe_layer_end_index", -1)
    sparse = range(raw.get("moe_layer_start_index", 1), count if last == -1 else last + 1)
    interval = raw.get("moe_layer_interval", 1)
    return ModelConfig(
        **_shared_settings(raw, theta=500000.0),
        layers=tuple(
            LayerConfig(KVGroup(), moe if index in sparse and (index + 1) % interval == 0 else None)
            for index in range(count)
        ),
        mtp_layers=(LayerConfig(KVGroup()),) * _num_mtp_layers(raw),
        head_dim=_head_dim(raw),
        value_dim=_head_dim(raw),
        rotary_dim=_head_dim(raw),
        rope_interleaved=True,
        tied_head=raw.get("tie_word_embeddings", True),
        mtp_shares_norm=True,
        mtp_feeds_normed=True,
    )


_ERNIE_MTP_PARTS = {"enorm": "emb_norm", "hnorm": "hidden_norm", "eh_proj": "linear_proj"}


def _ernie_names(name: str, config: ModelConfig) -> list[str]:
    if match := re.fullmatch(r"mtp\.(\d+)\.(\w+)\.(.*)", name):
        depth, part, rest = match.groups()
        if part in _ERNIE_MTP_PARTS:
            return [f"model.mtp_{_ERNIE_MTP_PARTS[part]}.{depth}.{rest}"]
        return [f"model.mtp_block.{depth}.{part}.{rest}"]
    [usual] = _glm_names(name, config)
    return [
        usual.replace("gate.e_score", f"{at}.e_score") for at in ("moe_statics", "gate.moe_statics")
    ]


def _parse_pangu(raw: Json) -> ModelConfig:
    shared = _shared_settings(raw, theta=10000.0)
    if raw["param_sink_number"] < 1:
        raise CheckpointError("openPangu is supported with sinks only: param_sink_number is 0")
    moe = _sigmoid_moe(raw, has_bias=raw.get("router_enable_expert_bias", False))
    bias = raw.get("attention_bias", False) or raw.get("bias", False)
    return ModelConfig(
        **shared,
        **_dense_then_moe(raw, KVGroup(num_sinks=raw["param_sink_number"]), moe),
        head_dim=raw["qk_rope_dim"] + raw["qk_nope_dim"],
        value_dim=raw["v_channels"],
        rotary_dim=raw["qk_rope_dim"],
        rope_interleaved=True,
        tied_head=raw.get("tie_word_embeddings", False),
        fused_qkv=True,
        qkv_bias=bool(raw.get("qkv_bias", bias)),
        o_bias=bias,
        k_norm=True,
        sandwich_norm=raw.get("sandwich_norm", False),
        sink_values=raw.get("param_sink_with_value", False),
        mtp_feeds_normed=True,
    )


def _pangu_names(name: str, config: ModelConfig) -> list[str]:
    [under_gate] = _glm_names(name.replace("k_norm", "k_layernorm"), config)
    beside_gate = under_gate.replace("gate.e_score", "e_score")
    # vLLM looks for the router's bias in one place in the target, and in another in an MTP layer.
    return [under_gate, beside_gate] if name.startswith("mtp.") else [beside_gate, under_gate]


_PANGU = Family(_parse_pangu, _pangu_names)
FAMILIES = {  # by the first of `architectures`
    "Glm4MoeForCausalLM": Family(_parse_glm, _glm_names),
    "Ernie4_5_MoeForCausalLM": Family(_parse_ernie, _ernie_names),
    "PanguProMoEV2ForCausalLM": _PANGU,
    "PanguUltraMoEForCausalLM": _PANGU,
}


def _check_sizes(config: ModelConfig) -> None:
    """Refuse what no weight's shape would reveal."""
    for field in fields(config):
        value = getattr(config, field.name)
        if field.type in (int, float) and not (isinstance(value, int | field.type) and value > 0):
            raise CheckpointError(f"by config.json, {field.name} is {value!r}")
    if not set(config.eos_token_ids) <= set(range(config.vocab_size)):
        raise CheckpointError(f"eos_token_id {config.eos_token_ids} is outside the vocabulary")
    if config.num_heads % config.num_kv_heads:
        raise CheckpointError(
            f"{config.num_heads} attention heads cannot share {config.num_kv_heads} KV heads"
        )
    for moe in {layer.moe for layer in config.layers + config.mtp_layers if layer.moe}:
        eligible = moe.num_experts // moe.num_groups * moe.top_groups
        if moe.num_experts % moe.num_groups or not 0 < moe.top_k <= eligible:
            raise CheckpointError(
                f"cannot choose {moe.top_k} of {moe.num_experts} experts "
                f"from {moe.top_groups} of {moe.num_groups} groups"
            )


def parse_config(raw: Json) -> tuple[Family, ModelConfig]:
    try:
        architecture = raw["architectures"][0]
        if architecture not in FAMILIES:
            raise CheckpointError(f"{architecture} is not one of {', '.join(FAMILIES)}")
        config = FAMILIES[architecture].parse(raw)
        _check_sizes(config)
        return FAMILIES[architecture], config
    except KeyError as error:
        raise CheckpointError(f"config.json has no {error}") from None
    except (TypeError, IndexError, AttributeError, ZeroDivisionError) as error:
        raise CheckpointError(f"config.json has a setting of the wrong kind: {error}") from None
