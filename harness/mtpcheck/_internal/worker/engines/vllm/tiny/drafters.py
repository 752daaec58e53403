"""vLLM's draft methods, and the configs of tiny drafters for those that need a model."""

from contextlib import suppress
from typing import get_args

from mtpcheck._internal.worker.engines.definitions import find
from mtpcheck._internal.worker.engines.protocol import UnsupportedError
from mtpcheck._internal.worker.engines.vllm.tiny.architectures import MTP_DRAFTERS, PLAIN_DECODER
from mtpcheck._internal.worker.engines.vllm.tiny.shrink import Json, text_part

#: The drafter's architecture, by method. Each is a Llama of one layer, whatever the target is.
_ARCHITECTURES = {
    "draft_model": "LlamaForCausalLM",
    "eagle": "LlamaForCausalLM",
    "eagle3": "LlamaForCausalLMEagle3",
}
#: An MTP drafter that is a model of its own reads the target's KV cache, so it must share these.
_KEYS_OF_THE_CACHE = (
    "head_dim", "global_head_dim", "num_key_value_heads", "num_global_key_value_heads",
    "attention_k_eq_v", "sliding_window", "rope_parameters",
)  # fmt: skip


def built_in_methods() -> tuple[str, ...]:
    return get_args(find("vllm.config.speculative", "SpeculativeMethod"))


def other_methods() -> list[str]:
    """List the methods other than MTP, which has an old name for each family of models."""
    methods = list(built_in_methods())
    with suppress(UnsupportedError):  # Only later releases let a plugin add methods.
        module = "vllm.v1.worker.gpu.spec_decode.speculator_config"
        methods += find(module, "registered_speculative_methods")()
    return [method for method in dict.fromkeys(methods) if method.rpartition("_")[2] != "mtp"]


def drafter_config(method: str, target: Json) -> Json | None:
    """Return the config of a drafter that fits the target, if the method has a tiny one."""
    text = text_part(target)
    if target and method == "mtp" and (own := MTP_DRAFTERS.get(target["architectures"][0])):
        shared = {key: text[key] for key in _KEYS_OF_THE_CACHE if key in text}
        return own | {"text_config": text_part(own) | shared}
    if not target or method not in _ARCHITECTURES:
        return None
    config = PLAIN_DECODER | {
        "architectures": [_ARCHITECTURES[method]],
        "model_type": "llama",
        "num_hidden_layers": 1,
        "head_dim": 32,
        "vocab_size": text["vocab_size"],
        "hidden_size": text.get("hidden_size", PLAIN_DECODER["hidden_size"]),
    }
    if method == "eagle3":
        layers = list(range(min(text.get("num_hidden_layers", 2), 2) + 1))
        config |= {
            "draft_vocab_size": text["vocab_size"],
            "eagle_aux_hidden_state_layer_ids": layers,
            "eagle_config": {"eagle_aux_hidden_state_layer_ids": layers},
        }
    return config
