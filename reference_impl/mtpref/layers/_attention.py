"""Attention layers over the paged cache."""

import torch
from torch import Tensor, nn

from mtpref.layers._basic import Linear, RMSNorm, frozen
from mtpref.layers._kv_cache import ForwardContext, KVCache
from mtpref.models._config import KVGroup, ModelConfig
from mtpref.models._weights import Weights


class Attention(nn.Module):
    """Grouped-query attention, over the whole context or a sliding window."""

    def __init__(self, config: ModelConfig, group: KVGroup, index: int, weights: Weights) -> None:
        super().__init__()
        self.config = config
        self.group = group
        self.index = index  # of this layer's tensors in the cache
        sizes = {
            "q_proj": config.num_heads * config.head_dim,
            "k_proj": config.num_kv_heads * config.head_dim,
            "v_proj": config.num_kv_heads * config.value_dim,
        }
        self.sizes = list(sizes.values())
        stored = {"qkv_proj": sum(self.sizes)} if config.fused_qkv else sizes
        self.qkv_proj = Linear.load(weights, stored, config.hidden_size, config.qkv_bias)
        self.o_proj = Linear.load(
            weights,
            {"o_proj": config.hidden_size},
            config.num_heads * config.value_dim,
            config.o_bias,
        )
        head_dim, eps = config.head_dim, config.norm_eps
        self.q_norm = RMSNorm(weights, "q_norm", head_dim, eps) if config.q_norm else None
        self.k_norm = RMSNorm(weights, "k_norm", head_dim, eps) if config.k_norm else None

    def forward(self, x: Tensor, context: ForwardContext) -> Tensor:
        q, k, v = self.qkv_proj(x).split(self.sizes, dim=-1)
        q = q.view(len(x), -1, self.config.head_dim)
        k = k.view(len(x), -1, self.config.head_dim)
        v = v.view(len(x), -1, self.config.value_dim)
        q = context.rotate(self.q_norm(q) if self.q_norm else q)
        k = context.rotate(self.k_norm(k) if self.k_norm else k)
        out: Tensor = self.o_proj(context.attend(self.index, self.group, q, k, v).flatten(1))
        return out


class StaticSinkAttention(Attention):
    """Every query also sees some learned keys and values, which have no position."""

    def __init__(self, config: ModelConfig, group: KVGroup, index: int, weights: Weights) -> None:
        super().__init__(config, group, index, weights)
        shape = (group.num_sinks, config.num_kv_heads)
        self.sink_key = frozen(weights.take("param_sink_key", *shape, config.head_dim))
        if config.sink_values:
            self.sink_value = frozen(weights.take("param_sink_value", *shape, config.value_dim))
        else:
            self.sink_value = frozen(self.sink_key.new_zeros(*shape, config.value_dim))

    @torch.no_grad()
    def store_sinks(self, cache: KVCache) -> None:
        """Write the sinks into their reserved blocks, once."""
        start = self.group.sink_blocks(cache.block_size).start * cache.block_size
        slots = slice(start, start + self.group.num_sinks)
        cache.keys[self.index][slots] = self.k_norm(self.sink_key) if self.k_norm else self.sink_key
        cache.values[self.index][slots] = self.sink_value
