"""Gives requests their KV blocks in every group, and finds cached prefixes."""

import hashlib
from array import array
from collections.abc import Sequence

from mtpref._config import EngineConfig
from mtpref.engine._block_pool import BlockPool
from mtpref.engine._request import Request
from mtpref.models._config import NULL_BLOCK, KVGroup


class BlockManager:
    """The drafter's layers belong to a group like any other, and use that group's blocks."""

    def __init__(self, config: EngineConfig, groups: Sequence[KVGroup]) -> None:
        self.config = config
        self.groups = groups
        self.pools = [
            BlockPool(group.first_free_block(config.block_size), config.num_blocks)
            for group in groups
        ]

    def attach_prefix(self, request: Request) -> None:
        """Start a request from the longest cached prefix that leaves a token to compute."""
        num_blocks = 0
        if self.config.enable_prefix_caching:
            num_blocks = (request.prefill_len - 1) // self.config.block_size
        hashes = self._hashes(request, num_blocks)
        while not self._is_cached(hashes, num_blocks):
            num_blocks -= 1
        request.num_computed = num_blocks * self.config.block_size
        request.num_published = num_blocks
        request.block_ids = []
        for group, pool in zip(self.groups, self.pools, strict=True):
            first = self._first_needed(group, request.num_computed)
            shared = [pool.share(block_hash) for block_hash in hashes[first:num_blocks]]
            request.block_ids.append([NULL_BLOCK] * first + shared)

    def grow(self, request: Request, num_slots: int) -> bool:
        """Give a request room for `num_slots` tokens in all groups, or in none."""
        missing = self.config.blocks_for(num_slots) - len(request.block_ids[0])
        if any(len(pool.free) < missing for pool in self.pools):
            return False
        for pool, blocks in zip(self.pools, request.block_ids, strict=True):
            blocks.extend(pool.allocate() for _ in range(missing))
        return True

    def commit(self, request: Request) -> None:
        """After a step: publish the blocks that are final, free those that left a window."""
        num_full = request.num_computed // self.config.block_size
        for group, pool, blocks in zip(self.groups, self.pools, request.block_ids, strict=True):
            if self.config.enable_prefix_caching:
                hashes = self._hashes(request, num_full)
                for index in range(request.num_published, num_full):
                    pool.publish(blocks[index], hashes[index])
            for index in reversed(range(self._first_needed(group, request.num_computed))):
                if blocks[index] == NULL_BLOCK:
                    break
                pool.release(blocks[index])
                blocks[index] = NULL_BLOCK
        request.num_published = num_full

    def free(self, request: Request) -> None:
        for pool, blocks in zip(self.pools, request.block_ids, strict=False):
            # The tail goes first, and so is evicted first: a head is of use without its tail.
            for block in reversed(blocks):
                if block != NULL_BLOCK:
                    pool.release(block)
        request.block_ids = []

    def _first_needed(self, group: KVGroup, num_computed: int) -> int:
        """The first block that a query at position `num_computed` or later can still need."""
        if group.window is None:
            return 0
        return max(num_computed - group.window, 0) // self.config.block_size

    def _is_cached(self, hashes: list[bytes], num_blocks: int) -> bool:
        num_tokens = num_blocks * self.config.block_size
        return all(
            hashes[index] in pool.block_of
            for group, pool in zip(self.groups, self.pools, strict=True)
            for index in reversed(range(self._first_needed(group, num_tokens), num_blocks))
        )

    def _hashes(self, request: Request, num_blocks: int) -> list[bytes]:
        """Hashes of at least the first `num_blocks` blocks, each of all that it depends on.

        The drafter's KV at position i is made from token i + 1. So a block's content also
        depends on the first token after it, and that token is part of the hash.
        """
        hashes, size = request.block_hashes, self.config.block_size
        for index in range(len(hashes), num_blocks):
            tokens = request.token_ids[index * size : (index + 1) * size + 1]
            parent = hashes[-1] if hashes else b""
            hashes.append(hashlib.sha256(parent + array("q", tokens).tobytes()).digest())
        return hashes
