"""Drives the reference engine's attention layers and metadata builders."""

from collections.abc import Sequence
from functools import cache

import torch

from mtpcheck._internal.scenarios.capabilities import MetadataCapabilities
from mtpcheck._internal.scenarios.metadata import MetadataScenario
from mtpcheck._internal.worker.engines.protocol import Built, MetadataDriver, MetadataStep
from mtpref import LLM
from mtpref.kernels._torch import prefix_sums, ragged_index
from mtpref.layers._attention import Attention, StaticSinkAttention
from mtpref.layers._metadata import (
    CommonAttentionMetadata,
    MetadataBuilder,
    build_metadata,
    make_builder,
)
from mtpref.models._builtin import BUILTIN_CONFIG, builtin_weights
from mtpref.models._config import KVGroup
from mtpref.models._weights import Weights

_BLOCK_SIZE = 16
_BLOCKS_PER_ROW = 4


class ReferenceMetadata(MetadataDriver):
    capabilities = MetadataCapabilities(kinds=("full", "sliding-window", "static-sink"))

    def __init__(self, llm: LLM) -> None:
        self._device = llm._config.device
        self._weights = Weights(builtin_weights()).under("layers.0.self_attn")

    def construct(self, kind: str) -> object:
        layer = StaticSinkAttention if kind == "static-sink" else Attention
        return layer(BUILTIN_CONFIG, _group(kind, 0), 0, self._weights)

    def prepare(self, scenario: MetadataScenario) -> MetadataStep:
        builders = _builders(scenario.groups)
        spans = [(s.context, s.query) for s in scenario.requests] + [(0, 1)] * scenario.padding
        context, query = torch.tensor(spans, device=self._device).unbind(1)
        size = (len(spans), len(builders), _BLOCKS_PER_ROW)
        tables = 10 + torch.arange(torch.Size(size).numel(), device=self._device).view(size)
        starts = prefix_sums(query)
        rows, offsets = ragged_index(starts, int(query.sum()))
        base = CommonAttentionMetadata(
            query_start_loc=starts,
            token_rows=rows,
            positions=context[rows] + offsets,
            seq_lens=context + query,
            block_table=tables[:, 0],
            max_query_len=int(query.max()),
            max_seq_len=int((context + query).max()),
            num_decodes=0,
            decode_len=1,
        )

        def run() -> Built:
            groups, drafter = build_metadata(
                builders, base, tables, builders[scenario.drafter].group
            )
            return Built([groups[builder.group] for builder in builders], drafter)

        return MetadataStep(builders, run)


@cache
def _builders(kinds: tuple[str, ...]) -> Sequence[MetadataBuilder]:
    return [make_builder(_group(kind, n), _BLOCK_SIZE) for n, kind in enumerate(kinds)]


def _group(kind: str, number: int) -> KVGroup:
    """Make a KV cache group. The engine merges equal groups, so each gets a different size."""
    if kind == "static-sink":
        return KVGroup(num_sinks=4 + number)
    if kind == "sliding-window":
        return KVGroup(window=8 + number)
    return KVGroup(window=1000 + number if number else None)
