"""Stand-ins that gather the logits and tokens for which logprobs are reported, end to end."""

import numpy as np

from mtpcheck._internal.worker.engines.fastdeploy.operators.ragged import offsets, padded, spread
from mtpcheck._internal.worker.engines.fastdeploy.operators.registry import (
    FloatRows,
    Ints,
    LongRows,
    Longs,
    Values,
    stand_in_for,
)
from mtpcheck._internal.worker.engines.protocol import Array

_SOURCE = "speculate_decoding/speculate_logprob_utils.cu"


@stand_in_for("speculate_decoding/build_sampling_params_logprob.cu")
def build_sampling_params_logprob(values: Values, counts: Ints, size: int) -> Array:
    """Repeat each row's parameter for its tokens, and pad with 1, or with False for a flag."""
    if values.dtype not in (bool, np.int32, np.float32):
        raise ValueError(f"it has no kernel for {values.dtype}")
    repeated = np.repeat(values.ravel()[: len(counts)], np.maximum(counts, 0))
    return padded(repeated[:size], size, values.dtype != bool)


@stand_in_for(_SOURCE)
def speculate_get_target_logits(
    kept: FloatRows, logits: FloatRows, kept_starts: Ints, starts: Ints, lengths: Ints,
    prefill: Ints, counts: Ints,
) -> None:  # fmt: skip
    """Copy the target's logits for each emitted token into `kept`."""
    rows, places = spread(np.where(prefill > 0, 1, counts)[: len(lengths)])
    kept[kept_starts[rows] + places] = logits[starts[rows] + places]


@stand_in_for(_SOURCE)
def speculate_get_accept_tokens_and_logits(
    tokens: Longs, kept: FloatRows, logits: FloatRows, kept_starts: Ints, starts: Ints,
    lengths: Ints, prefill: Ints, counts: Ints, emitted: LongRows,
) -> None:  # fmt: skip
    """Pack the emitted tokens into `tokens`, and the target's logits for them into `kept`."""
    batch = len(lengths)
    kept_starts[: batch + 1] = offsets(counts[:batch])
    rows, places = spread(counts[:batch])
    tokens[: len(rows)] = emitted[rows, places]
    speculate_get_target_logits(kept, logits, kept_starts, starts, lengths, prefill, counts)


@stand_in_for(_SOURCE)
def speculate_get_logits(
    kept: FloatRows, scored: Ints, counts: Ints, starts: Ints, kept_starts: Ints,
    logits: FloatRows, first_logits: FloatRows, lengths: Ints, prefill: Ints,
) -> None:  # fmt: skip
    """Copy the drafter's logits into `kept`, and write each row's count and offset.

    A prefill has two entries: one for its first output token, and then one for the draft.
    """
    batch = len(lengths)
    first = prefill[:batch] > 0
    scored[:batch] = np.where(first, 1, lengths)
    counts[:batch] = scored[:batch] + first
    starts[1 : batch + 1] = offsets(scored[:batch])[1:]
    kept_starts[1 : batch + 1] = offsets(counts[:batch])[1:]
    kept[kept_starts[:batch][first]] = first_logits[np.flatnonzero(first)]
    rows, places = spread(scored[:batch])
    kept[kept_starts[rows] + first[rows] + places] = logits[starts[rows] + places]


@stand_in_for(_SOURCE)
def speculate_insert_first_token(
    tokens: Longs, emitted: LongRows, sampled: Longs, starts: Ints, kept_starts: Ints,
    lengths: Ints, prefill: Ints,
) -> None:  # fmt: skip
    """Pack the drafter's tokens, with a prefill's first output token before its draft."""
    batch = len(lengths)
    first = prefill[:batch] != 0
    tokens[kept_starts[:batch][first]] = emitted[np.flatnonzero(first), 0]
    rows, places = spread(np.where(first, 1, lengths))
    tokens[kept_starts[rows] + first[rows] + places] = sampled[starts[rows] + places]
