"""Paged attention in torch: gather each row's keys, pad, and mask."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from mtpref.kernels._torch import ragged_index
from mtpref.layers._metadata import AttentionMetadata

# From queries [tokens, heads, size] and a layer's key and value caches to its output.
Attend = Callable[[Tensor, Tensor, Tensor], Tensor]


def write_kv(k: Tensor, v: Tensor, keys: Tensor, values: Tensor, slots: Tensor) -> None:
    keys.index_copy_(0, slots, k)
    values.index_copy_(0, slots, v)


def plan_attention(metadata: AttentionMetadata) -> Attend:
    """Work out the indices and masks of a pass once, for all the layers of a group."""
    m = metadata
    num_rows, num_tokens = len(m.seq_lens), len(m.slot_mapping)
    if m.num_decodes in (0, num_rows):
        return _plan_rows(m, 0, num_rows, m.max_query_len, num_tokens)
    # This is what the reorder is for: short decodes are not padded to the length of a prefill.
    split = m.num_decodes * m.decode_len
    decodes = _plan_rows(m, 0, m.num_decodes, m.decode_len, split)
    prefills = _plan_rows(m, m.num_decodes, num_rows, m.max_query_len, num_tokens - split)
    return lambda q, keys, values: torch.cat(
        [decodes(q[:split], keys, values), prefills(q[split:], keys, values)]
    )


def _plan_rows(m: AttentionMetadata, start: int, stop: int, width: int, num_tokens: int) -> Attend:
    """Attention for rows `start` to `stop`, each padded to `width` queries."""
    num_rows, seq_lens = stop - start, m.seq_lens[start:stop, None]
    columns = torch.arange(width, device=seq_lens.device)
    padded = unpadded = None
    if num_rows * width == num_tokens:
        own_key = seq_lens - width + columns
    else:  # A short row repeats its last query.
        offsets = m.query_start_loc[start : stop + 1] - m.query_start_loc[start : start + 1]
        padded = torch.minimum(offsets[:-1, None] + columns, offsets[1:, None] - 1)
        own_key = seq_lens - offsets[1:, None] + padded
        token_rows, token_columns = ragged_index(offsets, num_tokens)
        unpadded = token_rows * width + token_columns

    key_index = torch.arange(m.max_seq_len, device=seq_lens.device)
    visible = _visible(m, key_index, own_key[..., None])
    # A masked NaN would still spread, as 0 * NaN. So no key is fetched that no query sees.
    fetched = torch.where(visible.any(1), key_index, seq_lens - 1)
    blocks = m.block_table[start:stop].gather(1, fetched // m.block_size)
    slots = (blocks * m.block_size + fetched % m.block_size).flatten()
    mask = visible[:, None]

    def by_head(x: Tensor) -> Tensor:
        return x.view(num_rows, -1, *x.shape[-2:]).transpose(1, 2)

    def attend(q: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        out = F.scaled_dot_product_attention(
            by_head(q if padded is None else q[padded]),
            by_head(keys.index_select(0, slots)),
            by_head(values.index_select(0, slots)),
            attn_mask=mask,
            enable_gqa=True,
        )
        out = out.transpose(1, 2).flatten(0, 1)
        return out if unpadded is None else out[unpadded]

    return attend


def _visible(m: AttentionMetadata, key_index: Tensor, own_key: Tensor) -> Tensor:
    """A query sees the sinks, and the tokens up to its own that lie within the window."""
    visible = key_index <= own_key
    if m.group.window is not None:
        visible &= key_index > own_key - m.group.window
    if m.group.num_sinks:
        visible = (visible & (key_index >= m.first_token_key)) | (key_index < m.group.num_sinks)
    return visible
