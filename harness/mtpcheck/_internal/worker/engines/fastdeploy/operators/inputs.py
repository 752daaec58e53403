"""Stand-ins that pack the rows' tokens end to end for a step, and unpack the hidden states."""

import numpy as np

from mtpcheck._internal.worker.engines.fastdeploy.operators.ragged import offsets, padded, spread
from mtpcheck._internal.worker.engines.fastdeploy.operators.registry import (
    Ints,
    LongRows,
    Unused,
    Values,
    stand_in_for,
)
from mtpcheck._internal.worker.engines.protocol import Array

_PADDING_TOKEN = 2
_NO_ROW = -1


@stand_in_for("cpp_extensions.cc::CustomNumpyToTensor", trivial=True)
def custom_numpy_to_tensor(source: Array, target: Values) -> Array:
    """Copy an array into the beginning of a tensor."""
    target.reshape(-1)[: source.size] = source.ravel()
    return target


@stand_in_for("set_data_ipc.cu", trivial=True)
def set_data_ipc(cache: Unused, name: str) -> None:
    """Do nothing, because no other process maps the KV cache."""


def _pack_tokens(
    size: int, inputs: Array, lengths: Array, drafts: Array | None, prefill: Array | None
) -> tuple[Array, Array]:
    """Return the step's tokens and the row of each, both padded to `size`.

    With overlap scheduling, `size` can be larger than the number of tokens.
    """
    rows, places = spread(lengths if size else lengths[:0])
    drafted = np.zeros(len(rows), bool) if drafts is None or prefill is None else prefill[rows] <= 0
    tokens = np.empty(len(rows), np.int64)
    tokens[~drafted] = inputs[rows[~drafted], places[~drafted]]
    if drafts is not None:
        tokens[drafted] = drafts[rows[drafted], places[drafted]]
    return padded(tokens, size, _PADDING_TOKEN), padded(rows, size, _NO_ROW, np.int32)


@stand_in_for("get_padding_offset.cu")
def get_padding_offset(
    inputs: LongRows,
    lengths: Ints,
    prefill: Ints,
    cached: Ints,
    drafts: LongRows | None,
    size: int,
) -> tuple[Array, ...]:
    """Pack a step. Return its tokens, their rows, and the offsets of the queries and the keys."""
    earlier = np.where(prefill > 0, cached, 0)[: len(lengths)]
    packed = _pack_tokens(size, inputs, lengths, drafts, prefill)
    return *packed, offsets(lengths), offsets(lengths + earlier)


@stand_in_for("get_padding_offset.cu", name="get_padding_offset")
def _get_padding_offset_without_cached(
    inputs: LongRows, lengths: Ints, drafts: LongRows | None, prefill: Ints | None, size: int
) -> tuple[Array, ...]:
    """Pack a step, for the commits whose operator does not take the cached lengths."""
    return *_pack_tokens(size, inputs, lengths, drafts, prefill), offsets(lengths), offsets(lengths)


@stand_in_for("speculate_decoding/speculate_preprocess.cu")
def speculate_pre_process(
    size: int, inputs: LongRows, lengths: Ints, drafts: LongRows, prefill: Ints, cached: Unused
) -> tuple[Array, ...]:
    """Pack a step with drafts, and also return the offsets and rows of the tokens to be scored.

    A prefill needs logits for its last token only, and a decode for every token.
    """
    scored = np.where(prefill[: len(lengths)] != 0, np.minimum(lengths, 1), lengths)
    owners = padded(spread(scored)[0], len(lengths) * drafts.shape[1], _NO_ROW, np.int32)
    packed = _pack_tokens(size, inputs, lengths, drafts, prefill)
    return (
        *packed,
        offsets(lengths),
        offsets(lengths),
        offsets(scored),
        owners,
        offsets(scored)[-1:],
    )


@stand_in_for("rebuild_padding.cu")
def rebuild_padding(
    hidden: Values,
    starts: Ints,
    lengths: Ints,
    cached: Ints,
    prefill: Ints,
    owners: Ints | None,
    scored_starts: Ints | None,
    first_tokens: Unused,
    with_logprobs: bool,
) -> Array:
    """Select the hidden states that need logits. Idle rows get zeros."""
    if owners is None or scored_starts is None:
        owners = scored_starts = np.arange(len(starts) - 1)
    result = np.zeros((len(owners), hidden.shape[1]), hidden.dtype)
    running = (lengths[owners] != 0) & ((cached[owners] != 0) | (prefill[owners] != 0))
    entries = np.flatnonzero((owners >= 0) & running)
    rows = owners[entries]
    places = np.where(prefill[rows] > 0, prefill[rows] - 1, entries - scored_starts[rows])
    result[entries] = hidden[starts[rows] + places]
    return result
