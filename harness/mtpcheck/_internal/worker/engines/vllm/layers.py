"""Makes an attention layer for each of vLLM's metadata builders, for the `metadata` law."""

import math
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from vllm.model_executor.layers.attention import Attention
from vllm.v1.attention.backends.registry import AttentionBackendEnum, MambaAttentionBackendEnum

from mtpcheck._internal.worker.engines.definitions import find
from mtpcheck._internal.worker.engines.reflection import call_with, current_name
from mtpcheck._internal.worker.engines.vllm.standalone_runner import MakeLayer

_LAYERS = "vllm.model_executor.layers"
_WINDOW = 32


def _layer(cls: Any, config: Any, name: str, **extra: Any) -> Any:
    sizes = {"num_heads": 2, "head_size": 32, "scale": 1.0}
    return cls(**sizes, cache_config=config.cache_config, prefix=name, **extra)


def _subclass_layer(
    module: str, class_name: str, size_argument: str, config: Any, name: str
) -> Any:
    """Make a layer of a subclass of `Attention`. `size_argument` is empty if it takes no size."""
    role = ("head_size", size_argument) if size_argument else ()
    layer_class = find(f"{_LAYERS}.attention.{module}", class_name, *role)
    tokens = config.cache_config.block_size if size_argument == "sink_len" else _WINDOW
    return _layer(layer_class, config, name, **({size_argument: tokens} if size_argument else {}))


def _layer_on_backend(backend: Any, config: Any, name: str) -> Any:
    """Make a layer that uses this backend's metadata builder.

    The backend's kernels are never run, as they would need their device.
    """
    if backend.is_mla():
        # The layer is made on Triton's backend, as the others compile kernels when constructed.
        layer = _mla_layer(config, name)
    else:
        try:
            layer = _layer(Attention, config, name, attn_backend=backend)
        except Exception:  # Only some builders need a layer on their own backend.
            config.compilation_config.static_forward_context.pop(name, None)
            layer = _layer(Attention, config, name)
    layer.attn_backend = backend
    sizes = call_with(backend.get_supported_kernel_block_sizes)
    layer.least_block_size = math.lcm(16, min(getattr(size, "base", size) for size in sizes))
    return layer


def _mla_layer(config: Any, name: str) -> Any:
    """Make an MLA layer.

    Its prefill has a separate backend, of which a metadata builder needs only the base class.
    """
    linear = find(f"{_LAYERS}.linear", "ColumnParallelLinear")
    base = find("vllm.v1.attention.backends.mla.prefill.base", "MLAPrefillBackend")
    prefill = type("Prefill", (base,), dict.fromkeys(base.__abstractmethods__, staticmethod(str)))
    layer_class = find(f"{_LAYERS}.attention.mla_attention", "MLAAttention")
    module = sys.modules[layer_class.__module__]
    selector = current_name(module, "get_mla_prefill_backend")
    with patch.object(module, selector, lambda *args, **kwargs: prefill):
        return layer_class(
            num_heads=16, scale=1.0, q_lora_rank=None, kv_lora_rank=512, qk_nope_head_dim=128,
            qk_rope_head_dim=64, v_head_dim=128, kv_b_proj=linear(512, 256, bias=False),
            cache_config=config.cache_config, prefix=name,
        )  # fmt: skip


def _recurrent_layer(kind: Any, config: Any, name: str) -> Any:
    """Make a minimal Mamba-style layer of this kind."""
    base = find(f"{_LAYERS}.mamba.abstract", "MambaBase")
    members = {
        "mamba_type": kind,
        "get_state_shape": lambda self: ((3, 8), (2, 4, 4)),
        "get_state_dtype": lambda self: (torch.float32, torch.float32),
    }
    layer = type("Recurrent", (torch.nn.Module, base), members)()
    config.compilation_config.static_forward_context[name] = layer
    return layer


#: The kinds of layer that must work. If one does not, the adapter is out of date.
BASIC_LAYERS: dict[str, MakeLayer] = {
    "full": partial(_layer, Attention),
    "sliding-window": partial(_layer, Attention, per_layer_sliding_window=_WINDOW),
}
#: For each subclass of `Attention`: its module, its name, and the name of its size argument.
_SUBCLASSES = {
    "static-sink": ("static_sink_attention", "StaticSinkAttention", "sink_len"),
    "chunked-local": ("chunked_local_attention", "ChunkedLocalAttention", "attention_chunk_size"),
    "prefix-lm": ("prefill_prefix_lm_attention", "PrefillPrefixLMAttention", ""),
    "r-swa": ("rswa_attention", "RSWAAttention", "rswa_window"),
}


def other_layers() -> Iterator[tuple[str, MakeLayer | Exception]]:
    """Yield the kinds beyond the basic ones, each with its factory or the error of its import.

    Layers that have a builder of their own come first, and then each distinct builder in vLLM's
    registry of attention backends.
    """
    yield from (
        (kind, partial(_subclass_layer, *subclass)) for kind, subclass in _SUBCLASSES.items()
    )
    seen_builders = {AttentionBackendEnum.TRITON_ATTN.get_class().get_builder_cls()}
    for member in (*AttentionBackendEnum, *MambaAttentionBackendEnum):
        if not member.value:  # It is a placeholder for a plugin's backend or an encoder's.
            continue
        kind = member.name.lower()
        try:
            backend = member.get_class()
            builder = backend.get_builder_cls()
        except Exception as error:
            yield kind, error
            continue
        if builder not in seen_builders:
            seen_builders.add(builder)
            recurrent = isinstance(member, MambaAttentionBackendEnum)
            yield (
                kind,
                partial(_recurrent_layer, member)
                if recurrent
                else partial(_layer_on_backend, backend),
            )
