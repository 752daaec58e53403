"""Tokens and logprobs of a whole batch, still on the device."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mtpref.kernels._torch import prefix_sums, ragged_index


@dataclass(frozen=True)
class LogprobsTensors:
    """Ragged: row r owns entries offsets[r] to offsets[r + 1]. Entries past the last are unused.

    Column 0 of an entry is the token itself, and the others are the likeliest tokens.
    """

    token_ids: Tensor  # [entries, 1 + top]
    logprobs: Tensor  # [entries, 1 + top]
    ranks: Tensor  # [entries]
    offsets: Tensor  # [rows + 1]


@dataclass(frozen=True)
class SamplerOutput:
    token_ids: Tensor  # [rows, n], filled up with NO_TOKEN
    logprobs: LogprobsTensors | None = None


def gather_logprobs(logits: Tensor, token_ids: Tensor, counts: Tensor, top: int) -> LogprobsTensors:
    """Logprobs of the first `counts[r]` tokens in each row of `token_ids` [rows, n]."""
    offsets = prefix_sums(counts)
    # The total is on the device. Sizing for the most that there can be avoids reading it.
    rows, columns = ragged_index(offsets, token_ids.numel())
    columns = columns.clamp(max=token_ids.shape[1] - 1)
    logprobs = logits[rows, columns].log_softmax(-1)
    chosen = token_ids[rows, columns].clamp(min=0)[:, None]
    ids = torch.cat([chosen, logprobs.topk(top).indices], dim=1)
    values = logprobs.gather(1, ids)
    ranks = (logprobs > values[:, :1]).sum(-1) + 1
    return LogprobsTensors(ids, values, ranks, offsets)
