"""Stand-ins for paged attention and for a mixture of experts. Neither supports quantisation."""

import math
from itertools import pairwise

import numpy as np
import paddle

from mtpcheck._internal.worker.engines.fastdeploy.operators.ragged import offsets
from mtpcheck._internal.worker.engines.fastdeploy.operators.registry import (
    FloatRows,
    IntRows,
    Ints,
    Longs,
    Unused,
    Values,
    stand_in_for,
)
from mtpcheck._internal.worker.engines.protocol import Array, UnsupportedError


def softmax(values: Array) -> Array:
    weights = np.exp(values - values.max(axis=-1, keepdims=True))
    result: Array = weights / weights.sum(axis=-1, keepdims=True)
    return result


def swiglu(values: Array) -> Array:
    half = values.shape[-1] // 2
    gate = values[..., :half]
    result: Array = gate * (1 + np.tanh(gate / 2)) / 2 * values[..., half:]
    return result


@stand_in_for("append_attn/get_block_shape_and_split_kv_block.cu")
def get_block_shape_and_split_kv_block(**plan: Unused) -> None:
    """Do nothing. The kernel divides attention among thread blocks, which NumPy does not need."""


@stand_in_for(
    "append_attention.cu",
    "append_attn/*_write_cache_with_rope_impl.cuh",
    "append_attn/multiquery_attention_c16_impl.cuh",
)
def append_attention(
    qkv: Values, keys: Values, values: Values, prefill: Ints, cached: Ints, lengths: Ints,
    owners: Ints, starts: Ints, tables: IntRows,
    _1: Unused, _2: Unused, _3: Unused, _4: Unused, _5: Unused,
    _6: Unused, _7: Unused, _8: Unused, _9: Unused, _10: Unused,
    rotary: FloatRows, **rest: Unused,
) -> Array:  # fmt: skip
    """Apply the rotary embedding, write keys and values to the paged cache, and then attend.

    The ten unused tensors hold the kernel's division of work among thread blocks.
    """
    # The further tensors are optional masks, scales, norms and sinks.
    if any(isinstance(extra, paddle.Tensor) for extra in rest.values()) or rest["sliding_window"]:
        raise UnsupportedError("the stand-in for append_attention does plain attention only")
    if (cached[: len(lengths)][lengths > 0] < 0).any():
        raise ValueError("a request has a negative number of cached tokens")
    _, groups, block_size, width = keys.shape
    result = np.zeros((len(qkv), qkv.shape[1] - 2 * groups * width), qkv.dtype)
    if not len(qkv):  # An idle rank of expert parallelism runs its model without tokens.
        return result
    heads = qkv.reshape(len(qkv), -1, width).copy()
    tokens = np.flatnonzero(owners[: len(qkv)] >= 0)
    rows = owners[tokens]
    positions = cached[rows] + tokens - starts[rows]
    heads[tokens, :-groups] = _apply_rotary(
        heads[tokens, :-groups], rotary[:, 0, positions], rest["use_neox_rotary_style"]
    )
    blocks = tables[rows, positions // block_size]
    # The kernel silently skips a token that has no block, and a decode at position 0.
    kept = (blocks >= 0) & ((positions > 0) | (prefill[rows] > 0))
    if not rest["speculate_decoder"]:  # It then writes only the first token of a decode.
        kept &= (prefill[rows] > 0) | (positions == cached[rows])
    slots = blocks[kept], slice(None), positions[kept] % block_size
    keys[slots] = heads[tokens[kept], -2 * groups : -groups]
    values[slots] = heads[tokens[kept], -groups:]

    for row in lengths.nonzero()[0].tolist():
        start, length = starts.item(row), lengths.item(row)
        span = slice(start, start + length)
        numbers, places = np.divmod(np.arange(cached.item(row) + length), block_size)
        slots = np.maximum(tables[row, numbers], 0), slice(None), places
        result[span] = _attend(
            heads[span, : -2 * groups], keys[slots], values[slots], rest["causal"]
        )
    return result


def _apply_rotary(heads: Array, table: Array, neox: bool) -> Array:
    """Rotate `heads` in place. The table's NaN columns are padding that `runner` has added."""
    pairs = min(int(np.isfinite(table[0, :1]).sum()), heads.shape[-1] // 2)
    cos, sin = table[..., :pairs]
    first, second = slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)
    if neox:
        first, second = slice(0, pairs), slice(pairs, 2 * pairs)
    x, y = heads[..., first], heads[..., second]
    heads[..., first], heads[..., second] = x * cos - y * sin, y * cos + x * sin
    return heads


def _attend(queries: Array, keys: Array, values: Array, is_causal: bool) -> Array:
    """Attend for one request, whose last tokens are the queries.

    Each argument has the shape [tokens, heads, width].
    """
    count, (seen, groups, width) = len(queries), keys.shape
    grouped = queries.reshape(count, groups, -1, width).transpose(1, 2, 0, 3)
    scores = grouped @ keys.transpose(1, 2, 0)[:, None] / math.sqrt(width)
    if is_causal and count > 1:
        visible = np.arange(seen) <= np.arange(seen - count, seen)[:, None]
        scores = np.where(visible, scores, -np.inf)
    mixed = softmax(scores) @ values.transpose(1, 0, 2)[:, None]
    result: Array = mixed.transpose(2, 0, 1, 3).reshape(count, -1)
    return result


def _top_indices(scores: Array, count: int) -> Array:
    return (-scores).argsort(kind="stable")[..., :count]


@stand_in_for("noaux_tc.cu", "noauxtc_kernel.h")
def noaux_tc(
    scores: FloatRows,
    biased: FloatRows,
    groups: int,
    kept_groups: int,
    count: int,
    normalise: bool,
    scale: float,
) -> tuple[Array, ...]:
    """Route each token to experts of its best groups.

    The biased scores choose the groups and the experts, and the plain scores give their weights.
    """
    tokens = np.arange(len(scores))[:, None]
    grouped = biased.reshape(len(scores), groups, scores.shape[1] // groups)
    best_groups = _top_indices(np.sort(grouped)[..., -2:].sum(axis=-1), kept_groups)
    eligible = np.full_like(grouped, -np.inf)
    eligible[tokens, best_groups] = grouped[tokens, best_groups]
    experts = _top_indices(eligible.reshape(scores.shape), count)
    weights = scores[tokens, experts]
    total = weights.sum(axis=-1, keepdims=True) + 1e-20 if normalise else 1
    weights = weights * scale / total
    scores[:] = 0
    scores[tokens, experts] = weights
    return scores, weights, experts


@stand_in_for("moe/moe_dispatch.cu")
def moe_expert_dispatch(
    hidden: Values,
    gates: FloatRows,
    bias: FloatRows | None,
    input_scale: Unused,
    count: int,
    grouped: bool,
    quantisation: str,
    gates_are_scores: bool,
) -> tuple[Array, ...]:
    """Copy each token once for each of its experts, and sort the copies by expert."""
    if grouped or quantisation != "w16a16":
        raise UnsupportedError(f"the stand-in for moe_expert_dispatch has no {quantisation}")
    scores = gates if gates_are_scores else softmax(gates)
    experts = _top_indices(scores if bias is None else scores + bias, count)
    order = np.argsort(experts.ravel(), kind="stable")
    ends = offsets(np.bincount(experts.ravel(), minlength=gates.shape[1]))[1:].astype(np.int64)
    places = np.argsort(order).reshape(experts.shape).T.astype(np.int32)
    weights = scores[np.arange(len(scores))[:, None], experts]
    chosen, empty = experts.astype(np.int32), np.zeros(0, np.float32)
    return (
        hidden[order // count],
        ends,
        places,
        weights,
        chosen,
        chosen.ravel()[order],
        empty,
        empty,
    )


@stand_in_for("moe/moe_ffn.cu")
def moe_expert_ffn(hidden: Values, ends: Longs, up: Values, down: Values, **rest: Unused) -> Array:
    """Run each expert's feed-forward network on the tokens that were dispatched to it."""
    weights = ("up_gate_proj_bias", "up_gate_proj_scale", "down_proj_scale", "down_proj_in_scale")
    if any(rest.get(name) is not None for name in weights) or rest["activation"] != "swiglu":
        raise UnsupportedError("the stand-in for moe_expert_ffn has no biases or scales")
    result = np.empty_like(hidden)
    for expert, (start, end) in enumerate(pairwise([0, *ends.tolist()])):
        if start < end:
            result[start:end] = swiglu(hidden[start:end] @ up[expert]) @ down[expert]
    return result


@stand_in_for("moe/moe_reduce.cu")
def moe_expert_reduce(
    hidden: Values,
    weights: FloatRows,
    places: IntRows,
    experts: IntRows,
    bias: Values | None,
    normalise: bool,
    scale: float,
) -> Array:
    """Return the weighted sum of the experts' outputs for each token."""
    parts = hidden[places.T] if bias is None else hidden[places.T] + bias[experts]
    total = weights.sum(axis=-1, keepdims=True) if normalise else 1
    result: Array = (parts * (weights * scale / total)[..., None]).sum(axis=1)
    return result
