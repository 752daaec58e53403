"""The KV blocks of one group: who holds them, and which can be found by their content."""

from collections import OrderedDict


class BlockPool:
    """A freed block keeps its content, and can be found again, until it is handed out anew."""

    def __init__(self, first_block: int, num_blocks: int) -> None:
        # In order of eviction: the block that has been free the longest goes first.
        self.free = OrderedDict.fromkeys(range(first_block, first_block + num_blocks))
        self.ref_counts: dict[int, int] = {}
        self.block_of: dict[bytes, int] = {}
        self.hash_of: dict[int, bytes] = {}

    def allocate(self) -> int:
        block, _ = self.free.popitem(last=False)
        if block in self.hash_of:
            del self.block_of[self.hash_of.pop(block)]
        self.ref_counts[block] = 1
        return block

    def share(self, block_hash: bytes) -> int:
        """Take a reference to the cached block with this content."""
        block = self.block_of[block_hash]
        self.free.pop(block, None)
        self.ref_counts[block] = self.ref_counts.get(block, 0) + 1
        return block

    def release(self, block: int) -> None:
        self.ref_counts[block] -= 1
        if self.ref_counts[block] == 0:
            del self.ref_counts[block]
            self.free[block] = None

    def publish(self, block: int, block_hash: bytes) -> None:
        """Let other requests find a block, which must never be written again."""
        if block_hash not in self.block_of:
            self.block_of[block_hash] = block
            self.hash_of[block] = block_hash
