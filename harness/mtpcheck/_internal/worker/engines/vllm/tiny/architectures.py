"""What shrinking cannot know: keys that a checkpoint's config has, and that its class lacks."""

from mtpcheck._internal.worker.engines.vllm.tiny.shrink import Json

#: The config of an architecture whose class is neither in vLLM nor in transformers.
PLAIN_DECODER: Json = {
    "vocab_size": 256,
    "hidden_size": 128,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "hidden_act": "silu",
    "max_position_embeddings": 1024,
    "rms_norm_eps": 1e-5,
    "rope_parameters": {"rope_type": "default", "rope_theta": 10000.0},
}

_LATENT = {
    "num_key_value_heads": 4,
    "q_lora_rank": 32,
    "kv_lora_rank": 256,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 64,
    "v_head_dim": 32,
}
_EXPERTS = {
    "first_k_dense_replace": 1,
    "moe_intermediate_size": 32,
    "num_experts_per_tok": 2,
    "norm_topk_prob": True,
    "routed_scaling_factor": 1.0,
    "n_group": 1,
    "topk_group": 1,
}
_BAILING = {
    **_LATENT,
    **_EXPERTS,
    "model_type": "bailing_hybrid",
    "moe_shared_expert_intermediate_size": 32,
    "moe_router_enable_expert_bias": True,
    "score_function": "sigmoid",
    "use_bias": False,
    "use_qkv_bias": False,
    "no_kda_lora": True,
    "head_dim": 16,
}
_MIMO_V2 = {
    "model_type": "mimo_v2_flash",
    "hybrid_layer_pattern": [0, 1, 1],
    "moe_layer_freq": [0, 1, 1],
    "layernorm_epsilon": 1e-5,
    "sliding_window_size": 24,
    "add_swa_attention_sink_bias": True,
    "partial_rotary_factor": 0.5,
    "swa_num_attention_heads": 4,
    "swa_num_key_value_heads": 2,
    "swa_head_dim": 32,
    "swa_v_head_dim": 16,
    "v_head_dim": 16,
}
_STEP3_5 = {
    "num_hidden_layers": 2,
    "layer_types": ["full_attention", "sliding_attention", "sliding_attention"],
    "mlp_layer_types": ["dense", "sparse", "dense"],
    "sliding_window": 24,
    "num_nextn_predict_layers": 1,
    "rope_parameters": None,
    "need_fp32_gate": True,
    "norm_expert_weight": True,
    "use_moe_router_bias": True,
}
_GEMMA4 = {"global_head_dim": 64}
_GLM5 = {"mhc": False, "mla_use_nope": True, "scoring_func": "sigmoid", "topk_method": "noaux_tc"}
_LFM2 = {"block_dim": 128, "conv_dim": 128, "layer_types": ["conv", "full_attention"]}
_QWEN4 = {"dtype": "bfloat16", "output_gate_type": "sigmoid"}

#: By architecture, the keys that are set after shrinking. `model_type` also chooses the class,
#: unless `config_class` names the type of another. `dtype` is for a model that fails in float32.
KEYS: dict[str, Json] = {
    "BailingMoeV2_5ForCausalLM": _BAILING,
    "BailingMoeV3ForCausalLM": _BAILING,
    "DeepseekV2ForCausalLM": _EXPERTS,
    "Exaone4_5_ForConditionalGeneration": {"vocab_size": 256},
    "Gemma4ForCausalLM": _GEMMA4,
    "Gemma4ForConditionalGeneration": {
        "text_config": _GEMMA4,
        "vision_config": {"num_hidden_layers": 1},
    },
    "Glm4MoeLiteForCausalLM": {"first_k_dense_replace": 1},
    "Glm5NextForConditionalGeneration": {"text_config": _GLM5},
    "HYV3ForCausalLM": {"first_k_dense_replace": 1, "expert_hidden_dim": 32, "route_norm": True},
    "InklingForConditionalGeneration": {"mtp_config": {"num_nextn_predict_layers": 1}},
    "InternS2MobiusForConditionalGeneration": {
        "config_class": "qwen3_5_moe",
        "model_type": "interns2_mobius",
        "text_config": {"num_blocks": 1, "mtp_num_experts": 4, "mtp_num_experts_per_tok": 2},
    },
    "InternS2PreviewForConditionalGeneration": {
        "config_class": "qwen3_5_moe",
        "model_type": "intern_s2_preview",
    },
    "KimiK3ForConditionalGeneration": {
        "text_config": {
            **_LATENT,
            "mla_use_nope": True,
            "num_experts": 4,
            "num_shared_experts": 1,
            "num_experts_per_token": 2,
            "moe_intermediate_size": 32,
            "first_k_dense_replace": 1,
            "linear_attn_config": {
                "kda_layers": [1],
                "full_attn_layers": [2],
                "num_heads": 2,
                "head_dim": 16,
                "short_conv_kernel_size": 4,
            },
        }
    },
    "Lfm2ForCausalLM": _LFM2,
    "LongcatFlashForCausalLM": {
        "mla_scale_q_lora": True,
        "mla_scale_kv_lora": True,
        "zero_expert_type": "identity",
    },
    "MiMoV2FlashForCausalLM": _MIMO_V2,
    "MiMoV2ForCausalLM": _MIMO_V2,
    "MiMoV2OmniForCausalLM": _MIMO_V2 | {"vision_config": {"depth": 1, "use_sink": False}},
    "MiniMaxM3SparseForConditionalGeneration": {"model_type": "minimax_m3_vl", "dtype": "bfloat16"},
    "PanguUltraMoEForCausalLM": {
        **_LATENT,
        **_EXPERTS,
        "model_type": "pangu_ultra_moe",
        "n_routed_experts": 4,
        "n_shared_experts": 1,
        "sandwich_norm": True,
    },
    "Qwen4ExpForCausalLM": _QWEN4,
    "Qwen4ExpForConditionalGeneration": {"text_config": _QWEN4, "dtype": "bfloat16"},
    "Step3p5ForCausalLM": _STEP3_5,
}

_GEMMA4_ASSISTANT = {
    "architectures": ["Gemma4AssistantForCausalLM"],
    "model_type": "gemma4_assistant",
    "backbone_hidden_size": 128,
    "tie_word_embeddings": False,
    "text_config": {
        "model_type": "gemma4_text",
        "vocab_size": 256, "hidden_size": 64, "intermediate_size": 128, "head_dim": 32,
        "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 1024,
        "num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"],
        "sliding_window": 24, "hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": 0,
    },
}  # fmt: skip
#: By the target's architecture, the config of its MTP drafter, where that is a model of its own.
MTP_DRAFTERS: dict[str, Json] = {
    "Gemma4ForCausalLM": _GEMMA4_ASSISTANT,
    "Gemma4ForConditionalGeneration": _GEMMA4_ASSISTANT,
}
