"""Attention metadata: where each request's queries are, and which keys they see."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from mtpref.models._config import KVGroup


@dataclass
class CommonAttentionMetadata:
    """A pass over the batch. Its tensors are shared by every group and by the drafter."""

    query_start_loc: Tensor  # [rows + 1]: where each row's tokens start
    token_rows: Tensor  # [tokens]: the row of each token
    positions: Tensor  # [tokens]
    seq_lens: Tensor  # [rows]: cached tokens plus this pass's
    block_table: Tensor  # [rows, blocks], of one group
    max_query_len: int
    max_seq_len: int  # an upper bound
    num_decodes: int  # rows at the front that have `decode_len` tokens each
    decode_len: int

    def slots(self, positions: Tensor, block_size: int) -> Tensor:
        """The KV slot of one position for each token, in that token's row."""
        blocks = self.block_table[self.token_rows, positions // block_size]
        return blocks * block_size + positions % block_size


@dataclass
class AttentionMetadata:
    """What the kernels of one group read. Key j of a row is in block `j // block_size`."""

    group: KVGroup
    block_size: int
    query_start_loc: Tensor
    seq_lens: Tensor
    block_table: Tensor
    slot_mapping: Tensor  # [tokens]: where each token's key and value are written
    max_query_len: int
    max_seq_len: int
    num_decodes: int
    decode_len: int
    first_token_key: int = 0  # the key of position 0; before it lie the sink blocks


class MetadataBuilder(ABC):
    """Makes one group's metadata. A builder never changes `common`: others hold it too."""

    def __init__(self, group: KVGroup, block_size: int) -> None:
        self.group = group
        self.block_size = block_size

    @abstractmethod
    def build(self, common: CommonAttentionMetadata) -> AttentionMetadata: ...


class PlainBuilder(MetadataBuilder):
    """For full attention and for a sliding window, which differ only in the kernel's mask."""

    def build(self, common: CommonAttentionMetadata) -> AttentionMetadata:
        return AttentionMetadata(
            group=self.group,
            block_size=self.block_size,
            query_start_loc=common.query_start_loc,
            seq_lens=common.seq_lens,
            block_table=common.block_table,
            slot_mapping=common.slots(common.positions, self.block_size),
            max_query_len=common.max_query_len,
            max_seq_len=common.max_seq_len,
            num_decodes=common.num_decodes,
            decode_len=common.decode_len,
        )


class StaticSinkBuilder(PlainBuilder):
    """Puts the blocks that hold the sinks in front of every request's own."""

    def build(self, common: CommonAttentionMetadata) -> AttentionMetadata:
        metadata = super().build(common)
        blocks = self.group.sink_blocks(self.block_size)
        sink_table = torch.arange(blocks.start, blocks.stop, device=common.block_table.device)
        sink_table = sink_table.expand(len(common.seq_lens), -1)
        shift = len(blocks) * self.block_size
        return replace(
            metadata,
            block_table=torch.cat([sink_table, common.block_table], dim=1),
            seq_lens=common.seq_lens + shift,
            max_seq_len=common.max_seq_len + shift,
            first_token_key=shift,
        )


def make_builder(group: KVGroup, block_size: int) -> MetadataBuilder:
    return (StaticSinkBuilder if group.num_sinks else PlainBuilder)(group, block_size)


def build_metadata(
    builders: Sequence[MetadataBuilder],
    base: CommonAttentionMetadata,
    block_tables: Tensor,
    drafter_group: KVGroup | None,
) -> tuple[dict[KVGroup, AttentionMetadata], CommonAttentionMetadata | None]:
    """Build each group's metadata from `block_tables` [rows, groups, blocks].

    Also return the common metadata of the drafter's group, from which the drafter builds its own.
    """
    metadata = {}
    drafter_common = None
    for index, builder in enumerate(builders):
        common = replace(base, block_table=block_tables[:, index])
        if builder.group == drafter_group:
            drafter_common = common
        metadata[builder.group] = builder.build(common)
    return metadata, drafter_common
