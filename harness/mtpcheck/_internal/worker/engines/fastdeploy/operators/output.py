"""Stand-ins that send a step's output from the model runner to the token processor.

A list takes the place of the message queue between the two. A message holds what the receiving
operator would write into the token processor's buffers, in the same layout.
"""

from dataclasses import dataclass

import numpy as np

from mtpcheck._internal.worker.engines.fastdeploy.operators.ragged import spread
from mtpcheck._internal.worker.engines.fastdeploy.operators.registry import (
    FloatRows,
    Ints,
    LongRows,
    Longs,
    Unused,
    stand_in_for,
)
from mtpcheck._internal.worker.engines.protocol import Array

_PREEMPTED = -9
# These sizes of a message are fixed in FastDeploy's C++.
_ROWS = 512
_ROWS_WITH_DRAFTS = 256
_TOKENS_PER_ROW = 6
LOGPROBS_PER_TOKEN = 21


@dataclass(frozen=True)
class Message:
    """The values for the beginning of each of the token processor's buffers."""

    tokens: Array
    scores: Array | None = None
    ranks: Array | None = None


OUTPUT_QUEUE: list[Message] = []


def _read(source: Array, entries: Array, beyond: float = 0) -> Array:
    """Read these entries of a flattened tensor. An entry past its end has the value `beyond`.

    The real operators do read past the end of a short tensor. They run on the host, where nothing
    detects that.
    """
    return np.append(source.ravel(), source.dtype.type(beyond))[np.minimum(entries, source.size)]


def _logprobs_table(
    sampled: Array, ids: Array, scores: Array, starts: Array
) -> tuple[Array, Array]:
    """Return a row per sampled token: that token and the likeliest ones, and their logprobs."""
    entries, listed = (
        starts[:, None] + np.arange(LOGPROBS_PER_TOKEN),
        np.arange(LOGPROBS_PER_TOKEN) < ids.shape[1],
    )
    tokens = np.where(listed, _read(ids, entries), -1)
    tokens[:, 0] = sampled
    return tokens, np.where(listed, _read(scores, entries, np.nan), 0)


@stand_in_for("save_with_output_msg.cc", "save_with_output_msg.h", "get_output.cc", transport=True)
def save_output(
    sampled: Longs, any_running: Unused, preempted: Ints, rank: int, each_rank: bool
) -> None:
    """Send one token for each row."""
    tokens = np.where(preempted[: len(sampled)] == 1, _PREEMPTED, sampled)
    OUTPUT_QUEUE.append(Message(np.concatenate([[1, len(tokens)], tokens])))


@stand_in_for("save_output_msg_with_topk.cc", "get_output_msg_with_topk.cc", transport=True)
def save_output_topk(
    sampled: Longs, ids: LongRows, scores: FloatRows, ranks: Longs, any_running: Unused,
    preempted: Ints, rank: int,
) -> None:  # fmt: skip
    """Send one token for each row, with its logprobs and its rank."""
    rows = np.arange(len(sampled))
    tokens, values = _logprobs_table(sampled, ids, scores, rows * ids.shape[1])
    tokens[preempted[rows] == 1] = _PREEMPTED
    OUTPUT_QUEUE.append(Message(np.append([1, len(rows)], tokens), values, _read(ranks, rows)))


@stand_in_for(
    "speculate_decoding/speculate_save_output.cc",
    "speculate_decoding/speculate_get_output.cc",
    "speculate_decoding/speculate_msg.h",
    transport=True,
)
def speculate_save_output(
    emitted: LongRows, counts: Ints, any_running: Unused, cached: Ints, prompt_lengths: Longs,
    preempted: Ints, rank: int, each_rank: bool, skips_prompts: bool,
) -> None:  # fmt: skip
    """Send each row's emitted tokens. With `skips_prompts`, an unfinished prefill sends none."""
    batch, width = emitted.shape
    sizes = np.zeros(_ROWS_WITH_DRAFTS, np.int64)
    skipped = (cached < prompt_lengths)[:batch] & bool(skips_prompts)
    sizes[:batch] = np.where(skipped, 0, counts[:batch])
    sizes[:batch][preempted[:batch] == 1] = _PREEMPTED
    tokens = _read(emitted, width * np.arange(batch)[:, None] + np.arange(_TOKENS_PER_ROW))
    OUTPUT_QUEUE.append(Message(np.concatenate([[1, batch], sizes, tokens.ravel()])))


@stand_in_for(
    "speculate_decoding/speculate_save_output_with_topk.cc",
    "speculate_decoding/speculate_get_output_with_topk.cc",
    "speculate_decoding/speculate*_msg.h",  # the sizes of a message
    transport=True,
)
def speculate_save_output_topk(
    emitted: LongRows, ids: LongRows, scores: FloatRows, ranks: Longs, counts: Ints, starts: Ints,
    any_running: Unused, cached: Ints, prompt_lengths: Longs, preempted: Ints, kind: int, rank: int,
    each_rank: bool,
) -> None:  # fmt: skip
    """Send each row's emitted tokens, with their logprobs and ranks.

    Like the kernel, this assumes 21 logprobs for each token, however wide the tensors are.
    """
    batch = len(counts)
    sizes = np.zeros(_ROWS, np.int64)
    sizes[:batch] = np.where((cached >= prompt_lengths)[:batch], counts, 0)
    rows, places = spread(sizes[:batch])
    sizes[:batch][preempted[:batch] == 1] = _PREEMPTED
    entries = _read(starts, rows) + places
    sampled = _read(emitted, rows * emitted.shape[1] + places)
    shape = (batch, _TOKENS_PER_ROW, LOGPROBS_PER_TOKEN)
    tokens, values, token_ranks = (
        np.zeros(shape, np.int64),
        np.zeros(shape),
        np.zeros(shape[:2], np.int64),
    )
    tokens[rows, places], values[rows, places] = _logprobs_table(
        sampled, ids, scores, entries * LOGPROBS_PER_TOKEN
    )
    token_ranks[rows, places] = _read(ranks, entries)
    OUTPUT_QUEUE.append(
        Message(np.concatenate([[1, kind, batch], sizes, tokens.ravel()]), values, token_ranks)
    )
