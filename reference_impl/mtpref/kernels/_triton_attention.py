"""Paged attention over ragged queries, and KV writes, in Triton."""

import math
from functools import partial

import torch
import triton
import triton.language as tl
from torch import Tensor

from mtpref.kernels._torch_attention import Attend
from mtpref.layers._metadata import AttentionMetadata

_ENOUGH_PROGRAMS = 256  # about two for each multiprocessor of an A100 or H100
_KEYS_WORTH_A_SPLIT = 256
_MAX_SPLITS = 32


@triton.jit
def write_kv_kernel(
    k: tl.tensor,
    v: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    slots: tl.tensor,
    k_stride: tl.tensor,
    v_stride: tl.tensor,
    K_SIZE: tl.constexpr,
    V_SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    token = tl.program_id(0).to(tl.int64)
    slot = tl.load(slots + token)
    i = tl.arange(0, BLOCK)
    tl.store(keys + slot * K_SIZE + i, tl.load(k + token * k_stride + i, i < K_SIZE), i < K_SIZE)
    tl.store(values + slot * V_SIZE + i, tl.load(v + token * v_stride + i, i < V_SIZE), i < V_SIZE)


def write_kv(k: Tensor, v: Tensor, keys: Tensor, values: Tensor, slots: Tensor) -> None:
    k, v = _dense_rows(k), _dense_rows(v)
    sizes = k.shape[1], v.shape[1]
    write_kv_kernel[(len(slots),)](
        k, v, keys, values, slots, k.stride(0), v.stride(0), *sizes, _tile(max(sizes))
    )


@triton.jit(do_not_specialize=["table_stride"])
def attention_kernel(
    out: tl.tensor,  # [tokens, heads, splits, V_DIM]
    log_sums: tl.tensor,  # [tokens, heads, splits]
    q: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    query_start_loc: tl.tensor,
    seq_lens: tl.tensor,
    block_table: tl.tensor,
    table_stride: tl.tensor,
    SCALE: tl.constexpr,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,  # query heads for each KV head
    K_DIM: tl.constexpr,
    V_DIM: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
    WINDOW: tl.constexpr,  # 0 for none
    SINKS: tl.constexpr,
    FIRST_TOKEN_KEY: tl.constexpr,
    SPLITS: tl.constexpr,
    TILE_Q: tl.constexpr,
    TILE_KEYS: tl.constexpr,
    TILE_K: tl.constexpr,
    TILE_V: tl.constexpr,
) -> None:
    """One program takes a tile of one row's (token, head) pairs that share a KV head, so a key
    is loaded once for all drafts and all heads of the group. It runs over one split of the keys.
    """
    tile, split = tl.program_id(0) // SPLITS, tl.program_id(0) % SPLITS
    kv_head, row = tl.program_id(1), tl.program_id(2)
    start = tl.load(query_start_loc + row)
    query_len = (tl.load(query_start_loc + row + 1) - start).to(tl.int32)
    if tile * TILE_Q >= query_len * GROUP:
        return
    seq_len = tl.load(seq_lens + row).to(tl.int32)
    cached = seq_len - query_len

    pair = tile * TILE_Q + tl.arange(0, TILE_Q)
    is_query = pair < query_len * GROUP
    own_key = cached + pair // GROUP
    query = ((start + pair // GROUP) * KV_HEADS + kv_head) * GROUP + pair % GROUP
    dk, dv = tl.arange(0, TILE_K), tl.arange(0, TILE_V)
    queries = tl.load(q + query[:, None] * K_DIM + dk, is_query[:, None] & (dk < K_DIM), 0.0)

    # The tile needs the sinks, and the keys from `low` to `high`. Number those without a gap.
    high = tl.minimum(cached + (tile * TILE_Q + TILE_Q - 1) // GROUP + 1, seq_len)
    low = FIRST_TOKEN_KEY
    if WINDOW:
        low = tl.maximum(cached + tile * TILE_Q // GROUP - WINDOW + 1, FIRST_TOKEN_KEY)
    count = SINKS + high - low
    share = tl.cdiv(count, SPLITS * TILE_KEYS) * TILE_KEYS
    end = tl.minimum((split + 1) * share, count)

    # Online softmax, in base 2. `best` starts finite, as a query may see nothing in a tile.
    best = tl.full([TILE_Q], -1e30, tl.float32)
    total = tl.zeros([TILE_Q], tl.float32)
    mixed = tl.zeros([TILE_Q, TILE_V], tl.float32)
    for first in range(split * share, end, TILE_KEYS):
        number = first + tl.arange(0, TILE_KEYS)
        is_key, is_sink = number < end, number < SINKS
        key = tl.where(is_sink, number, number - SINKS + low)
        block = tl.load(block_table + row * table_stride + key // BLOCK_SIZE, is_key, 0)
        at = ((block * BLOCK_SIZE + key % BLOCK_SIZE) * KV_HEADS + kv_head)[:, None]
        k = tl.load(keys + at * K_DIM + dk, is_key[:, None] & (dk < K_DIM), 0.0)
        v = tl.load(values + at * V_DIM + dv, is_key[:, None] & (dv < V_DIM), 0.0)

        visible = is_key[None, :] & (key[None, :] <= own_key[:, None])
        if WINDOW:
            visible &= is_sink[None, :] | (key[None, :] > own_key[:, None] - WINDOW)
        # Without "ieee", float32 would be multiplied as TF32, with three digits.
        scores = tl.dot(queries, tl.trans(k), input_precision="ieee") * SCALE
        scores = tl.where(visible, scores, float("-inf"))
        new_best = tl.maximum(best, tl.max(scores, 1))
        weights, fade = tl.exp2(scores - new_best[:, None]), tl.exp2(best - new_best)
        total = total * fade + tl.sum(weights, 1)
        mixed = tl.dot(weights.to(v.dtype), v, mixed * fade[:, None], input_precision="ieee")
        best = new_best

    total = tl.maximum(total, 1e-30)
    part = query * SPLITS + split
    result = (mixed / total[:, None]).to(out.dtype.element_ty)
    tl.store(out + part[:, None] * V_DIM + dv, result, is_query[:, None] & (dv < V_DIM))
    if SPLITS > 1:
        tl.store(log_sums + part, best + tl.log2(total), is_query)


@triton.jit
def merge_splits_kernel(
    out: tl.tensor,
    parts: tl.tensor,
    log_sums: tl.tensor,
    SPLITS: tl.constexpr,
    V_DIM: tl.constexpr,
    TILE_V: tl.constexpr,
) -> None:
    """Average one query's results, each weighted by its split's share of the softmax."""
    query = tl.program_id(0).to(tl.int64)
    part, dv = query * SPLITS + tl.arange(0, SPLITS), tl.arange(0, TILE_V)
    log_sum = tl.load(log_sums + part)
    weights = tl.exp2(log_sum - tl.max(log_sum, 0))
    results = tl.load(parts + part[:, None] * V_DIM + dv, dv[None, :] < V_DIM, 0.0)
    merged = tl.sum(results * weights[:, None], 0) / tl.sum(weights, 0)
    tl.store(out + query * V_DIM + dv, merged.to(out.dtype.element_ty), dv < V_DIM)


def plan_attention(metadata: AttentionMetadata) -> Attend:
    return partial(_attend, metadata)


def _attend(m: AttentionMetadata, q: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    num_tokens, heads, k_dim = q.shape
    _, kv_heads, v_dim = values.shape
    pairs = m.max_query_len * heads // kv_heads
    wide = q.element_size() * max(k_dim, v_dim) > 256  # Such tiles would fill shared memory.
    tile_q = min(_tile(pairs), 32 if wide else 64)
    tiles = triton.cdiv(pairs, tile_q)
    splits = _num_splits(m, tiles * kv_heads * len(m.seq_lens))

    out = q.new_empty(num_tokens, heads, v_dim)
    log_sums = q.new_empty(num_tokens, heads, splits, dtype=torch.float32)
    parts = out if splits == 1 else log_sums.new_empty(num_tokens, heads, splits, v_dim)
    attention_kernel[(tiles * splits, kv_heads, len(m.seq_lens))](
        parts,
        log_sums,
        q.contiguous(),
        keys,
        values,
        m.query_start_loc,
        m.seq_lens,
        m.block_table,
        m.block_table.stride(0),
        SCALE=math.log2(math.e) / math.sqrt(k_dim),
        KV_HEADS=kv_heads,
        GROUP=heads // kv_heads,
        K_DIM=k_dim,
        V_DIM=v_dim,
        BLOCK_SIZE=m.block_size,
        WINDOW=m.group.window or 0,
        SINKS=m.group.num_sinks,
        FIRST_TOKEN_KEY=m.first_token_key,
        SPLITS=splits,
        TILE_Q=tile_q,
        TILE_KEYS=32 if wide else 64,
        TILE_K=_tile(k_dim),
        TILE_V=_tile(v_dim),
    )
    if splits > 1:
        merge_splits_kernel[(num_tokens * heads,)](
            out, parts, log_sums, splits, v_dim, _tile(v_dim)
        )
    return out


def _num_splits(m: AttentionMetadata, programs: int) -> int:
    """A small batch would leave most of a GPU idle, so its keys are split among more programs."""
    num_keys = min(m.max_seq_len, m.group.window or m.max_seq_len)
    wanted = min(_ENOUGH_PROGRAMS // programs, num_keys // _KEYS_WORTH_A_SPLIT, _MAX_SPLITS)
    return int(triton.next_power_of_2(max(wanted, 1)))


def _tile(size: int) -> int:
    """Triton's tiles are powers of two, and its matrix product needs at least 16."""
    return max(int(triton.next_power_of_2(size)), 16)


def _dense_rows(x: Tensor) -> Tensor:
    x = x.flatten(1)
    return x if x.stride(1) == 1 else x.contiguous()
