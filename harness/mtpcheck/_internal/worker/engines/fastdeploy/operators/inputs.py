"""From a row for each request to a step's tokens laid end to end, and back."""

import numpy as np

from mtpcheck._internal.worker.engines.fastdeploy.operators.ragged import edges, filled, spread
from mtpcheck._internal.worker.engines.fastdeploy.operators.registry import (
    Ints,
    LongRows,
    Unused,
    Values,
    stands_for,
)
from mtpcheck._internal.worker.engines.protocol import Array

_PADDING_TOKEN = 2
_NOBODY = -1


@stands_for("cpp_extensions.cc::CustomNumpyToTensor", trivial=True)
def custom_numpy_to_tensor(source: Array, target: Values) -> Array:
    target.reshape(-1)[: source.size] = source.ravel()
    return target


@stands_for("set_data_ipc.cu", trivial=True)
def set_data_ipc(cache: Unused, name: str) -> None:
    """No other process maps the KV cache."""


def _packed(
    size: int, inputs: Array, lengths: Array, drafts: Array | None, prefill: Array | None
) -> tuple[Array, Array]:
    """The step's tokens, and the row of each. Overlap scheduling asks for more than there are."""
    rows, places = spread(lengths if size else lengths[:0])
    drafted = np.zeros(len(rows), bool) if drafts is None or prefill is None else prefill[rows] <= 0
    tokens = np.empty(len(rows), np.int64)
    tokens[~drafted] = inputs[rows[~drafted], places[~drafted]]
    if drafts is not None:
        tokens[drafted] = drafts[rows[drafted], places[drafted]]
    return filled(tokens, size, _PADDING_TOKEN), filled(rows, size, _NOBODY, np.int32)


@stands_for("get_padding_offset.cu")
def get_padding_offset(
    inputs: LongRows,
    lengths: Ints,
    prefill: Ints,
    cached: Ints,
    drafts: LongRows | None,
    size: int,
) -> tuple[Array, ...]:
    earlier = np.where(prefill > 0, cached, 0)[: len(lengths)]
    packed = _packed(size, inputs, lengths, drafts, prefill)
    return *packed, edges(lengths), edges(lengths + earlier)


@stands_for("get_padding_offset.cu", name="get_padding_offset")
def _get_padding_offset_without_cached(
    inputs: LongRows, lengths: Ints, drafts: LongRows | None, prefill: Ints | None, size: int
) -> tuple[Array, ...]:
    return *_packed(size, inputs, lengths, drafts, prefill), edges(lengths), edges(lengths)


@stands_for("speculate_decoding/speculate_preprocess.cu")
def speculate_pre_process(
    size: int, inputs: LongRows, lengths: Ints, drafts: LongRows, prefill: Ints, cached: Unused
) -> tuple[Array, ...]:
    """A prefill needs logits for its last token only, and a decode for every token."""
    scored = np.where(prefill[: len(lengths)] != 0, np.minimum(lengths, 1), lengths)
    owners = filled(spread(scored)[0], len(lengths) * drafts.shape[1], _NOBODY, np.int32)
    packed = _packed(size, inputs, lengths, drafts, prefill)
    return *packed, edges(lengths), edges(lengths), edges(scored), owners, edges(scored)[-1:]


@stands_for("rebuild_padding.cu")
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
    """The hidden states that need logits. Idle rows get zeros."""
    if owners is None or scored_starts is None:
        owners = scored_starts = np.arange(len(starts) - 1)
    result = np.zeros((len(owners), hidden.shape[1]), hidden.dtype)
    running = (lengths[owners] != 0) & ((cached[owners] != 0) | (prefill[owners] != 0))
    entries = np.flatnonzero((owners >= 0) & running)
    rows = owners[entries]
    places = np.where(prefill[rows] > 0, prefill[rows] - 1, entries - scored_starts[rows])
    result[entries] = hidden[starts[rows] + places]
    return result
