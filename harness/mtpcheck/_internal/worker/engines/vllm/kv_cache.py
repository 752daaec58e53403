"""Reads and poisons a running engine's KV cache, and works out how many blocks a scenario needs.

vLLM divides a model's layers into groups, which draw their blocks from one pool. A group with
attention has a slot for each token. A group of recurrent layers has a block for each state.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from mtpcheck._internal.scenarios.decoding import Settings
from mtpcheck._internal.worker.engines.vllm.engine import runner_of

#: The arguments of an engine whose cache is large enough for any model.
ROOMY_ARGUMENTS: Mapping[str, Any] = {
    "max_model_len": 64,
    "max_num_seqs": 2,
    "max_num_batched_tokens": 128,
    "num_gpu_blocks_override": 256,
    "enable_prefix_caching": False,
    "long_prefill_token_threshold": 0,
}
#: What `poison` writes. It is finite, as a GPU's attention may multiply a skipped slot by 0.
_GARBAGE = 100.0


@dataclass(frozen=True)
class CacheGroups:
    """What the pool's blocks are needed for."""

    attention: int = 1
    recurrent: int = 0
    #: The blocks that no request can have. The null block is always one of them.
    reserved: int = 1
    #: The tokens in a block. vLLM enlarges blocks until one can hold a recurrent state.
    block_size: int = 16

    def blocks_for(self, settings: Settings, tokens: int) -> int:
        """Size the pool for requests of `tokens` tokens.

        With preemption, it holds one such request and the first blocks of a second.
        """
        # A sliding window may straddle one block more, and vLLM does not start without that one.
        straddled = self.attention > 1
        # A recurrent layer keeps a state for each draft, its own, and one for the prefix cache.
        states = self.recurrent * (settings.drafts + 2)
        blocks = -(-tokens // max(settings.block_size, self.block_size))
        whole = self.attention * (blocks + straddled) + states
        if settings.preemption:
            return self.reserved + whole + self.attention + states
        return self.reserved + whole * settings.max_seqs


def attention_groups(runner: Any) -> dict[int, Any]:
    """Return the runner's KV cache groups that have a slot for each token, by their numbers."""
    layers = runner.compilation_config.static_forward_context
    return {
        number: group
        for number, group in enumerate(runner.kv_cache_config.kv_cache_groups)
        if not hasattr(layers[group.layer_names[0]], "get_state_shape")
    }


class KVCache:
    """The cache of an engine that has had no request yet."""

    def __init__(self, engine: Any) -> None:
        self._runner = runner_of(engine)
        self._manager = engine.engine_core.engine_core.scheduler.kv_cache_manager
        self.attention_groups = attention_groups(self._runner)
        self._reserved = self._used_blocks()

    def groups(self) -> CacheGroups:
        attention = len(self.attention_groups)
        recurrent = len(self._runner.kv_cache_config.kv_cache_groups) - attention
        size = min(map(self._block_size, self.attention_groups), default=CacheGroups.block_size)
        return CacheGroups(attention, recurrent, self._reserved, size)

    def held_blocks(self) -> int:
        """Count the blocks that are not free, apart from those that were reserved at the start."""
        return self._used_blocks() - self._reserved

    def slots(self, request_id: str, group: int) -> list[int]:
        """Return the KV slot of each position in the blocks that a request holds in this group."""
        blocks, size = self._manager.get_block_ids(request_id)[group], self._block_size(group)
        return [block * size + offset for block in blocks for offset in range(size)]

    @torch.inference_mode()
    def poison(self, computed: Mapping[str, int]) -> None:
        """Write garbage into each request's slots beyond its number of computed tokens."""
        layers = self._runner.compilation_config.static_forward_context
        for number, group in self.attention_groups.items():
            dead_slots = [
                slot
                for request_id, length in computed.items()
                for slot in self.slots(request_id, number)[length:]
            ]
            slots = torch.tensor(dead_slots, dtype=torch.int64, device=self._runner.device)
            for name in group.layer_names if dead_slots else ():
                self._write_garbage(layers[name], slots)

    def _write_garbage(self, layer: Any, slots: torch.Tensor) -> None:
        """Write with the layer's own code, which alone knows the cache's layout."""

        def garbage(*shape: int) -> torch.Tensor:
            dtype = self._runner.dtype
            return torch.full((len(slots), *shape), _GARBAGE, dtype=dtype, device=slots.device)

        write = layer.impl.do_kv_cache_update
        if hasattr(layer, "kv_lora_rank"):
            latent, rotary = garbage(layer.kv_lora_rank), garbage(1, layer.qk_rope_head_dim)
            write(latent, rotary, layer.kv_cache, slots, layer.kv_cache_dtype, layer._k_scale)
        else:
            keys = garbage(layer.num_kv_heads, layer.head_size)
            values = garbage(layer.num_kv_heads, getattr(layer, "head_size_v", layer.head_size))
            write(layer, keys, values, layer.kv_cache, slots)

    def _block_size(self, number: int) -> int:
        group = self.attention_groups[number]
        return int(getattr(group, "kv_cache_spec", group).block_size)

    def _used_blocks(self) -> int:
        pool = self._manager.block_pool
        return int(pool.num_gpu_blocks - pool.get_num_free_blocks())
