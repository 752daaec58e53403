"""The messages from the worker to the token processor. A list takes the place of their queue.

A message is the buffers that the receiving operator would fill, in its layout.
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
    stands_for,
)
from mtpcheck._internal.worker.engines.protocol import Array

_PREEMPTED = -9
_ROWS, _ROWS_WITH_DRAFTS, _TOKENS_A_ROW, _ENTRIES = 512, 256, 6, 21


@dataclass(frozen=True)
class Message:
    """The beginning of each buffer."""

    tokens: Array
    scores: Array | None = None
    ranks: Array | None = None


MAILBOX: list[Message] = []


def _read(source: Array, entries: Array, beyond: float = 0) -> Array:
    """These operators read past the end of a short tensor, on the host, where that goes unseen."""
    return np.append(source.ravel(), source.dtype.type(beyond))[np.minimum(entries, source.size)]


def _table(sampled: Array, ids: Array, scores: Array, starts: Array) -> tuple[Array, Array]:
    """For each sampled token, itself and the likeliest tokens, with their logprobs."""
    entries, listed = starts[:, None] + np.arange(_ENTRIES), np.arange(_ENTRIES) < ids.shape[1]
    tokens = np.where(listed, _read(ids, entries), -1)
    tokens[:, 0] = sampled
    return tokens, np.where(listed, _read(scores, entries, np.nan), 0)


@stands_for("save_with_output_msg.cc", "save_with_output_msg.h", "get_output.cc", transport=True)
def save_output(sampled: Longs, busy: Unused, preempted: Ints, rank: int, each_rank: bool) -> None:
    tokens = np.where(preempted[: len(sampled)] == 1, _PREEMPTED, sampled)
    MAILBOX.append(Message(np.concatenate([[1, len(tokens)], tokens])))


@stands_for("save_output_msg_with_topk.cc", "get_output_msg_with_topk.cc", transport=True)
def save_output_topk(
    sampled: Longs, ids: LongRows, scores: FloatRows, ranks: Longs, busy: Unused, preempted: Ints,
    rank: int,
) -> None:  # fmt: skip
    rows = np.arange(len(sampled))
    tokens, values = _table(sampled, ids, scores, rows * ids.shape[1])
    tokens[preempted[rows] == 1] = _PREEMPTED
    MAILBOX.append(Message(np.append([1, len(rows)], tokens), values, _read(ranks, rows)))


@stands_for(
    "speculate_decoding/speculate_save_output.cc",
    "speculate_decoding/speculate_get_output.cc",
    "speculate_decoding/speculate_msg.h",
    transport=True,
)
def speculate_save_output(
    emitted: LongRows, counts: Ints, busy: Unused, cached: Ints, prompt_lengths: Longs,
    preempted: Ints, rank: int, each_rank: bool, skips_prompts: bool,
) -> None:  # fmt: skip
    batch, width = emitted.shape
    sizes = np.zeros(_ROWS_WITH_DRAFTS, np.int64)
    sizes[:batch] = counts[:batch] * ~((cached < prompt_lengths)[:batch] & bool(skips_prompts))
    sizes[:batch][preempted[:batch] == 1] = _PREEMPTED
    tokens = _read(emitted, width * np.arange(batch)[:, None] + np.arange(_TOKENS_A_ROW))
    MAILBOX.append(Message(np.concatenate([[1, batch], sizes, tokens.ravel()])))


@stands_for(
    "speculate_decoding/speculate_save_output_with_topk.cc",
    "speculate_decoding/speculate_get_output_with_topk.cc",
    "speculate_decoding/speculate*_msg.h",  # the sizes of a message
    transport=True,
)
def speculate_save_output_topk(
    emitted: LongRows, ids: LongRows, scores: FloatRows, ranks: Longs, counts: Ints, starts: Ints,
    busy: Unused, cached: Ints, prompt_lengths: Longs, preempted: Ints, kind: int, rank: int,
    each_rank: bool,
) -> None:  # fmt: skip
    """It takes each token's logprobs to be 21 entries long, however wide the tensors are."""
    batch = len(counts)
    sizes = np.zeros(_ROWS, np.int64)
    sizes[:batch] = counts * (cached >= prompt_lengths)[:batch]
    rows, places = spread(sizes[:batch])
    sizes[:batch][preempted[:batch] == 1] = _PREEMPTED
    entries = _read(starts, rows) + places
    sampled = _read(emitted, rows * emitted.shape[1] + places)
    shape = (batch, _TOKENS_A_ROW, _ENTRIES)
    tokens, values, order = (
        np.zeros(shape, np.int64),
        np.zeros(shape),
        np.zeros(shape[:2], np.int64),
    )
    tokens[rows, places], values[rows, places] = _table(sampled, ids, scores, entries * _ENTRIES)
    order[rows, places] = _read(ranks, entries)
    MAILBOX.append(
        Message(np.concatenate([[1, kind, batch], sizes, tokens.ravel()]), values, order)
    )
