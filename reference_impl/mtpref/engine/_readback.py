"""Brings a step's tensors to the host, as plain data."""

from dataclasses import dataclass, fields, is_dataclass, replace
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from mtpref._outputs import GroupMetadata, Logprob, StepMetadata
from mtpref.engine._plan import Plan, Result
from mtpref.engine._request import NO_TOKEN
from mtpref.engine._sampler_output import SamplerOutput
from mtpref.layers._metadata import AttentionMetadata
from mtpref.models._config import KVGroup


@dataclass(frozen=True)
class StepTensors:
    """What a step leaves on the device. Tokens are in output order, metadata in row order."""

    sampled: SamplerOutput
    query_start_loc: Tensor
    positions: Tensor
    metadata: dict[KVGroup, AttentionMetadata]
    drafts: SamplerOutput | None = None
    drafter_metadata: AttentionMetadata | None = None


class LaunchedStep:
    """A step that the device may still be running."""

    def __init__(
        self, plan: Plan, output_order: list[str], row_order: list[str], tensors: StepTensors
    ) -> None:
        self.plan = plan
        # The next step may move the rows and overwrite the buffers before this one is read. So
        # the orders are snapshots, and the copies are queued now.
        self.output_order = output_order
        self.row_order = row_order
        self.tensors: StepTensors = _copy_to_host(tensors, {})
        self.copied = (
            torch.cuda.current_stream().record_event() if tensors.positions.is_cuda else None
        )

    def read(self) -> tuple[dict[str, Result], StepMetadata]:
        if self.copied is not None:
            self.copied.synchronize()  # the one place where the host waits for the device
        return self._results(), self._metadata()

    def _results(self) -> dict[str, Result]:
        params = [self.plan.scheduled[name].request.params for name in self.output_order]
        sampled = _unpack(self.tensors.sampled, [p.logprobs for p in params])
        drafts = _unpack(self.tensors.drafts, [p.draft_logprobs for p in params])
        return {name: Result(*sampled[i], *drafts[i]) for i, name in enumerate(self.output_order)}

    def _metadata(self) -> StepMetadata:
        tensors, n = self.tensors, len(self.row_order)
        starts = tensors.query_start_loc.tolist()

        def plain(metadata: AttentionMetadata) -> GroupMetadata:
            return GroupMetadata(
                metadata.group.kind,
                seq_lens=metadata.seq_lens.tolist()[:n],
                slot_mapping=metadata.slot_mapping.tolist()[: starts[n]],
                block_table=metadata.block_table.tolist()[:n],
            )

        return StepMetadata(
            request_ids=self.row_order,
            query_start_loc=starts[: n + 1],
            positions=tensors.positions.tolist()[: starts[n]],
            groups=[plain(metadata) for metadata in tensors.metadata.values()],
            drafter=plain(tensors.drafter_metadata) if tensors.drafter_metadata else None,
            num_padded_rows=len(starts) - 1 - n,
        )


def _unpack(
    output: SamplerOutput | None, tops: list[int | None]
) -> list[tuple[list[int], list[Logprob]]]:
    """Each request's tokens, and as many logprobs as it asked for."""
    if output is None:
        return [([], []) for _ in tops]
    tokens = [[token for token in row if token != NO_TOKEN] for row in output.token_ids.tolist()]
    if output.logprobs is None:
        return [(row, []) for row in tokens]
    ids, values = output.logprobs.token_ids.tolist(), output.logprobs.logprobs.tolist()
    ranks, offsets = output.logprobs.ranks.tolist(), output.logprobs.offsets.tolist()

    def entry(i: int, top: int) -> Logprob:
        likeliest = dict(zip(ids[i][1 : 1 + top], values[i][1 : 1 + top], strict=True))
        return Logprob(ids[i][0], values[i][0], ranks[i], likeliest)

    return [
        (row, [] if top is None else [entry(i, top) for i in range(start, end)])
        for row, top, (start, end) in zip(tokens, tops, pairwise(offsets), strict=False)
    ]


def _copy_to_host(value: Any, copies: dict[int, Tensor]) -> Any:
    """Queue one copy of each tensor in a tree of dataclasses and dicts."""
    if isinstance(value, Tensor):
        if id(value) not in copies:
            copies[id(value)] = value.to("cpu", non_blocking=True, copy=True)
        return copies[id(value)]
    if isinstance(value, dict):
        return {key: _copy_to_host(item, copies) for key, item in value.items()}
    if is_dataclass(value) and not isinstance(value, type | KVGroup):
        parts = {f.name: _copy_to_host(getattr(value, f.name), copies) for f in fields(value)}
        return replace(value, **parts)
    return value
