"""The persistent batch: the running requests' state on the device, one row each."""

import random
from collections.abc import Container, Sequence
from typing import Any

import torch
from torch import Tensor

from mtpref._config import EngineConfig
from mtpref.engine._request import NO_TOKEN, Request

# The three uniform draws that belong to each position of a request.
DRAFT_NOISE, ACCEPT_NOISE, SAMPLE_NOISE = range(3)


class PersistentBatch:
    """Every list and tensor here has one row a request, and all move together.

    A step reads and advances these tensors in place, so the host need not know what the last
    step accepted. They are never reallocated, which makes them the static inputs of graphs.
    """

    def __init__(self, config: EngineConfig, vocab_size: int, num_groups: int) -> None:
        def rows(dtype: torch.dtype, *shape: int) -> Tensor:
            return torch.zeros(config.max_num_seqs, *shape, dtype=dtype, device=config.device)

        self.request_ids: list[str | None] = [None] * config.max_num_seqs
        self.block_ids: list[list[list[int]] | None] = [None] * config.max_num_seqs
        self.batch_index = rows(torch.int64)  # the row that it had before the reorder

        self.token_ids = rows(torch.int64, config.row_len)  # prompt, output, then drafts
        self.prompt_lens = rows(torch.int64)
        self.num_tokens = rows(torch.int64)  # prompt and output
        self.num_computed = rows(torch.int64)  # tokens whose KV is valid
        self.query_lens = rows(torch.int64)  # tokens to run in this step
        self.block_tables = rows(torch.int64, num_groups, config.blocks_for(config.row_len))

        self.draft_probs = rows(torch.float32, config.num_speculative_tokens, vocab_size)
        self.draft_script = rows(torch.int64, config.row_len)

        self.temperature = rows(torch.float32)
        self.top_k = rows(torch.int64)
        self.top_p = rows(torch.float32)
        self.min_p = rows(torch.float32)
        self.repetition_penalty = rows(torch.float32)
        self.presence_penalty = rows(torch.float32)
        self.frequency_penalty = rows(torch.float32)
        self.logit_bias = rows(torch.float32, vocab_size)
        self.min_lens = rows(torch.int64)  # prompt plus min_tokens
        self.early_banned = rows(torch.bool, vocab_size)
        self.noise = rows(torch.float64, config.row_len, 3)

    @property
    def num_reqs(self) -> int:
        return len(self.request_ids) - self.request_ids.count(None)

    def add(self, request: Request) -> int:
        """Put a request into the first empty row, and return that row."""
        row, params = self.request_ids.index(None), request.params
        self._clear(slice(row, row + 1))
        self.request_ids[row] = request.request_id
        upload(self.token_ids[row], request.token_ids)
        upload(self.draft_script[row, request.prompt_len :], request.draft_script)
        # Assigning one element would wait for a GPU. Filling it does not.
        self.prompt_lens[row].fill_(request.prompt_len)
        self.num_tokens[row].fill_(len(request.token_ids))
        self.num_computed[row].fill_(request.num_computed)

        vocab_size = self.logit_bias.shape[1]
        self.temperature[row].fill_(float(params.temperature))
        self.top_k[row].fill_(params.top_k if 0 < params.top_k < vocab_size else vocab_size)
        self.top_p[row].fill_(float(params.top_p))
        self.min_p[row].fill_(float(params.min_p))
        self.repetition_penalty[row].fill_(float(params.repetition_penalty))
        self.presence_penalty[row].fill_(float(params.presence_penalty))
        self.frequency_penalty[row].fill_(float(params.frequency_penalty))
        self.min_lens[row].fill_(request.prompt_len + int(params.min_tokens))
        for token, bias in params.logit_bias.items():
            self.logit_bias[row, token].fill_(float(bias))
        for token in request.early_banned:
            self.early_banned[row, token].fill_(True)
        if params.temperature > 0:
            # All of a request's randomness is drawn here, by position, from its own seed. So
            # it cannot depend on the row, the neighbours or the number of steps taken.
            draw = random.Random(request.seed).random
            noise = [(draw(), draw(), draw()) for _ in range(request.prompt_len, request.max_len)]
            upload(self.noise[row, request.prompt_len :], noise)
        return row

    def remove(self, request_id: str) -> None:
        """Leave a gap, for `add` to fill or `condense` to close."""
        row = self.request_ids.index(request_id)
        self.request_ids[row] = self.block_ids[row] = None

    def set_blocks(self, row: int, block_ids: list[list[int]]) -> None:
        if block_ids != self.block_ids[row]:
            self.block_ids[row] = [list(blocks) for blocks in block_ids]
            upload(self.block_tables[row, :, : len(block_ids[0])], block_ids)

    def swap(self, a: int, b: int) -> None:
        # Fields are found, not listed, so that a new one cannot be forgotten here.
        for field in vars(self).values():
            if isinstance(field, Tensor):
                field[a], field[b] = field[b].clone(), field[a].clone()
            else:
                field[a], field[b] = field[b], field[a]

    def condense(self) -> None:
        """Close the gaps with the last rows."""
        num_reqs = self.num_reqs
        gaps = [row for row in range(num_reqs) if self.request_ids[row] is None]
        tail = [
            r for r in range(num_reqs, len(self.request_ids)) if self.request_ids[r] is not None
        ]
        for gap, row in zip(gaps, reversed(tail), strict=True):
            self.swap(gap, row)

    def mark_order(self) -> list[str]:
        """Fix the order in which this step's outputs are wanted, and return it."""
        torch.arange(len(self.request_ids), out=self.batch_index)
        return self.row_order()

    def row_order(self) -> list[str]:
        return [request_id for request_id in self.request_ids if request_id is not None]

    def reorder(self, decoding: Container[str | None]) -> None:
        """Move the decoding requests to the front of a condensed batch."""
        front = 0
        for row in range(self.num_reqs):
            if self.request_ids[row] in decoding:
                if row != front:
                    self.swap(front, row)
                front += 1

    def pad(self, num_rows: int, query_len: int) -> None:
        """Fill a condensed batch up with dummies, which use the null block and sample nothing."""
        rows = slice(self.num_reqs, num_rows)
        if rows.start < rows.stop:
            self._clear(rows)
            self.query_lens[rows] = query_len
            self.num_tokens[rows] = query_len + 1
            torch.arange(rows.start, rows.stop, out=self.batch_index[rows])

    def _clear(self, rows: slice) -> None:
        for field in vars(self).values():
            if isinstance(field, Tensor):
                field[rows].zero_()
        self.draft_script[rows] = NO_TOKEN


def upload(target: Tensor, values: Sequence[Any]) -> None:
    """Copy values to the start of `target`. From pinned memory, this does not wait for a GPU."""
    if values:
        source = torch.tensor(values, dtype=target.dtype, pin_memory=target.is_cuda)
        target[: len(values)].copy_(source, non_blocking=True)
