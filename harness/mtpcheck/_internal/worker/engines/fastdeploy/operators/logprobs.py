"""The logits and tokens for which logprobs are reported, laid end to end."""

import numpy as np

from mtpcheck._internal.worker.engines.fastdeploy.operators.ragged import edges, filled, spread
from mtpcheck._internal.worker.engines.fastdeploy.operators.registry import (
    FloatRows,
    Ints,
    LongRows,
    Longs,
    Values,
    stands_for,
)
from mtpcheck._internal.worker.engines.protocol import Array

_SOURCE = "speculate_decoding/speculate_logprob_utils.cu"


@stands_for("speculate_decoding/build_sampling_params_logprob.cu")
def build_sampling_params_logprob(values: Values, counts: Ints, size: int) -> Array:
    if values.dtype not in (bool, np.int32, np.float32):
        raise ValueError(f"it has no kernel for {values.dtype}")
    repeated = np.repeat(values.ravel()[: len(counts)], np.maximum(counts, 0))
    return filled(repeated[:size], size, values.dtype != bool)


@stands_for(_SOURCE)
def speculate_get_target_logits(
    kept: FloatRows, logits: FloatRows, kept_starts: Ints, starts: Ints, lengths: Ints,
    prefill: Ints, counts: Ints,
) -> None:  # fmt: skip
    rows, places = spread(np.where(prefill > 0, 1, counts)[: len(lengths)])
    kept[kept_starts[rows] + places] = logits[starts[rows] + places]


@stands_for(_SOURCE)
def speculate_get_accept_tokens_and_logits(
    tokens: Longs, kept: FloatRows, logits: FloatRows, kept_starts: Ints, starts: Ints,
    lengths: Ints, prefill: Ints, counts: Ints, emitted: LongRows,
) -> None:  # fmt: skip
    batch = len(lengths)
    kept_starts[: batch + 1] = edges(counts[:batch])
    rows, places = spread(counts[:batch])
    tokens[: len(rows)] = emitted[rows, places]
    speculate_get_target_logits(kept, logits, kept_starts, starts, lengths, prefill, counts)


@stands_for(_SOURCE)
def speculate_get_logits(
    kept: FloatRows, scored: Ints, counts: Ints, starts: Ints, kept_starts: Ints,
    logits: FloatRows, first_logits: FloatRows, lengths: Ints, prefill: Ints,
) -> None:  # fmt: skip
    """A prefill reports two entries: one for its first token, then the draft's."""
    batch = len(lengths)
    first = prefill[:batch] > 0
    scored[:batch] = np.where(first, 1, lengths)
    counts[:batch] = scored[:batch] + first
    starts[1 : batch + 1] = edges(scored[:batch])[1:]
    kept_starts[1 : batch + 1] = edges(counts[:batch])[1:]
    kept[kept_starts[:batch][first]] = first_logits[np.flatnonzero(first)]
    rows, places = spread(scored[:batch])
    kept[kept_starts[rows] + first[rows] + places] = logits[starts[rows] + places]


@stands_for(_SOURCE)
def speculate_insert_first_token(
    tokens: Longs, emitted: LongRows, sampled: Longs, starts: Ints, kept_starts: Ints,
    lengths: Ints, prefill: Ints,
) -> None:  # fmt: skip
    batch = len(lengths)
    first = prefill[:batch] != 0
    tokens[kept_starts[:batch][first]] = emitted[np.flatnonzero(first), 0]
    rows, places = spread(np.where(first, 1, lengths))
    tokens[kept_starts[rows] + first[rows] + places] = sampled[starts[rows] + places]
