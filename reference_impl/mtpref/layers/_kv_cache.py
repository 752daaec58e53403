"""The paged KV cache, and one forward pass's view of it."""

import torch
from torch import Tensor

from mtpref._config import EngineConfig
from mtpref.kernels._base import Kernels
from mtpref.layers._metadata import AttentionMetadata, CommonAttentionMetadata
from mtpref.layers._rotary import RotaryTable
from mtpref.models._config import KVGroup, ModelConfig


class KVCache:
    """Keys and values of each layer, as [slots, heads, size]. The MTP layers come last.

    The cache is the engine's, not the model's, so that engines can share one model.
    """

    def __init__(
        self, model: ModelConfig, config: EngineConfig, kernels: Kernels, num_mtp_layers: int
    ) -> None:
        def slots(group: KVGroup, *shape: int) -> Tensor:
            num_blocks = group.first_free_block(config.block_size) + config.num_blocks
            size = (num_blocks * config.block_size, *shape)
            return torch.zeros(size, dtype=config.dtype, device=config.device)

        self.block_size = config.block_size
        self.kernels = kernels
        self.rotary = RotaryTable(model, config.row_len, config.device, config.dtype)
        mtp_groups = [layer.group for layer in model.mtp_layers[:num_mtp_layers]]
        groups = [layer.group for layer in model.layers] + mtp_groups
        self.keys = [slots(group, model.num_kv_heads, model.head_dim) for group in groups]
        self.values = [slots(group, model.num_kv_heads, model.value_dim) for group in groups]
        # An MTP layer reads what the one before it made a position earlier, maybe in another
        # step or for another request with the same prefix. So that is paged just as KV is.
        self.mtp_hidden = [slots(group, model.hidden_size) for group in mtp_groups[1:]]

    def context(
        self, common: CommonAttentionMetadata, metadata: dict[KVGroup, AttentionMetadata]
    ) -> "ForwardContext":
        return ForwardContext(self, common, metadata)


class ForwardContext:
    """What the layers of one pass share."""

    def __init__(
        self,
        cache: KVCache,
        common: CommonAttentionMetadata,
        metadata: dict[KVGroup, AttentionMetadata],
    ) -> None:
        self.cache = cache
        self.common = common
        self.metadata = metadata
        self.rotate = cache.rotary.at(common.positions)
        self.plans = {group: cache.kernels.plan_attention(m) for group, m in metadata.items()}

    def attend(self, layer: int, group: KVGroup, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """Store the pass's keys and values, then attend to all that the cache holds."""
        keys, values = self.cache.keys[layer], self.cache.values[layer]
        self.cache.kernels.write_kv(k, v, keys, values, self.metadata[group].slot_mapping)
        return self.plans[group](q, keys, values)

    def one_position_back(self, depth: int, hidden: Tensor) -> Tensor:
        """Store MTP layer `depth`'s output, and return for each token that of the one before."""
        store, positions = self.cache.mtp_hidden[depth], self.common.positions
        store[self.common.slots(positions, self.cache.block_size)] = hidden
        before = store[self.common.slots((positions - 1).clamp(min=0), self.cache.block_size)]
        return before.masked_fill(positions[:, None] == 0, 0)
