"""The kinds of attention layer that a KV cache group can have: one for each metadata builder."""

import importlib
import math
from collections.abc import Iterator
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from vllm.model_executor.layers.attention import Attention
from vllm.v1.attention.backends import registry

from mtpcheck._internal.worker.engines.reflection import call_with
from mtpcheck._internal.worker.engines.vllm.standalone_runner import MakeLayer

_LAYERS = "vllm.model_executor.layers"
_WINDOW = 32


def _layer(cls: Any, config: Any, name: str, **extra: Any) -> Any:
    sizes = {"num_heads": 2, "head_size": 32, "scale": 1.0}
    return cls(**sizes, cache_config=config.cache_config, prefix=name, **extra)


def _special(module: str, cls: str, size: str, config: Any, name: str) -> Any:
    layer = getattr(importlib.import_module(f"{_LAYERS}.attention.{module}"), cls)
    tokens = config.cache_config.block_size if size == "sink_len" else _WINDOW
    return _layer(layer, config, name, **({size: tokens} if size else {}))


def _on_backend(backend: Any, config: Any, name: str) -> Any:
    """Only the backend's builder is made. Its kernels would need their device."""
    if backend.is_mla():  # on Triton's backend, as others compile their kernels when constructed
        layer = _latent(config, name)
    else:
        try:
            layer = _layer(Attention, config, name, attn_backend=backend)
        except Exception:  # some builders ask for the backend's own layer, and most do not
            config.compilation_config.static_forward_context.pop(name, None)
            layer = _layer(Attention, config, name)
    layer.attn_backend = backend
    sizes = call_with(backend.get_supported_kernel_block_sizes)
    layer.least_block_size = math.lcm(16, min(getattr(size, "base", size) for size in sizes))
    return layer


def _latent(config: Any, name: str) -> Any:
    """Its prefill has a backend of its own, of which a builder needs only the base class."""
    linear = importlib.import_module(f"{_LAYERS}.linear").ColumnParallelLinear
    base = importlib.import_module("vllm.v1.attention.backends.mla.prefill.base").MLAPrefillBackend
    prefill = type("Prefill", (base,), dict.fromkeys(base.__abstractmethods__, staticmethod(str)))
    module = importlib.import_module(f"{_LAYERS}.attention.mla_attention")
    with patch.object(module, "get_mla_prefill_backend", lambda *args, **kwargs: prefill):
        return module.MLAAttention(
            num_heads=16, scale=1.0, q_lora_rank=None, kv_lora_rank=512, qk_nope_head_dim=128,
            qk_rope_head_dim=64, v_head_dim=128, kv_b_proj=linear(512, 256, bias=False),
            cache_config=config.cache_config, prefix=name,
        )  # fmt: skip


def _recurrent(kind: Any, config: Any, name: str) -> Any:
    base = importlib.import_module(f"{_LAYERS}.mamba.abstract").MambaBase
    members = {
        "mamba_type": kind,
        "get_state_shape": lambda self: ((3, 8), (2, 4, 4)),
        "get_state_dtype": lambda self: (torch.float32, torch.float32),
    }
    layer = type("Recurrent", (torch.nn.Module, base), members)()
    config.compilation_config.static_forward_context[name] = layer
    return layer


#: These must work, or the adapter has fallen behind.
PLAIN: dict[str, MakeLayer] = {
    "full": partial(_layer, Attention),
    "sliding-window": partial(_layer, Attention, per_layer_sliding_window=_WINDOW),
}
_SPECIAL = {
    "static-sink": ("static_sink_attention", "StaticSinkAttention", "sink_len"),
    "chunked-local": ("chunked_local_attention", "ChunkedLocalAttention", "attention_chunk_size"),
    "prefix-lm": ("prefill_prefix_lm_attention", "PrefillPrefixLMAttention", ""),
    "r-swa": ("rswa_attention", "RSWAAttention", "rswa_window"),
}


def further_kinds() -> Iterator[tuple[str, MakeLayer | Exception]]:
    """Layers with a builder of their own, then each builder in vLLM's registry of backends."""
    yield from ((kind, partial(_special, *where)) for kind, where in _SPECIAL.items())
    seen = {registry.AttentionBackendEnum.TRITON_ATTN.get_class().get_builder_cls()}
    for member in (*registry.AttentionBackendEnum, *registry.MambaAttentionBackendEnum):
        if not member.value:  # a place for a plugin's, or one for encoders
            continue
        kind = member.name.lower()
        try:
            backend = member.get_class()
            builder = backend.get_builder_cls()
        except Exception as error:
            yield kind, error
            continue
        if builder not in seen:
            seen.add(builder)
            recurrent = isinstance(member, registry.MambaAttentionBackendEnum)
            yield kind, partial(_recurrent, member) if recurrent else partial(_on_backend, backend)
