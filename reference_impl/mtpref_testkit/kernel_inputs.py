"""Seeded inputs for the kernels."""

from itertools import accumulate

import torch

from mtpref.kernels._torch import prefix_sums, ragged_index
from mtpref.layers._metadata import CommonAttentionMetadata, make_builder


def attention_inputs(
    lengths, group, *, heads=(4, 2), dims=(16, 16), block_size=4, dtype=torch.float32, device="cpu"
):
    """Metadata, queries and caches for rows of (cached, new) tokens, in shuffled blocks.

    Every slot that no query may see holds NaN.
    """
    generator = torch.Generator().manual_seed(0)
    cached, new = torch.tensor(lengths).T
    longest = int((cached + new).max())
    width, first = -(-longest // block_size), group.first_free_block(block_size)
    table = first + torch.randperm(len(lengths) * width, generator=generator).view(-1, width)
    query_start_loc = prefix_sums(new)
    token_rows, columns = ragged_index(query_start_loc, int(new.sum()))
    decode_len = lengths[0][1]
    common = CommonAttentionMetadata(
        query_start_loc=query_start_loc.to(device),
        token_rows=token_rows.to(device),
        positions=(cached[token_rows] + columns).to(device),
        seq_lens=(cached + new).to(device),
        block_table=table.to(device),
        max_query_len=int(new.max()),
        max_seq_len=longest,
        num_decodes=int((new == decode_len).cumprod(0).sum()),
        decode_len=decode_len,
    )
    live = torch.zeros((first + table.numel()) * block_size, dtype=torch.bool)
    live[block_size : block_size + group.num_sinks] = True
    for row, (old, count) in enumerate(lengths):
        seen = torch.arange(max(old - group.window + 1, 0) if group.window else 0, old + count)
        live[table[row, seen // block_size] * block_size + seen % block_size] = True

    def cache(dim):
        content = torch.randn(len(live), heads[1], dim, generator=generator)
        return content.masked_fill(~live[:, None, None], torch.nan).to(device, dtype)

    q = torch.randn(len(token_rows), heads[0], dims[0], generator=generator).to(device, dtype)
    return make_builder(group, block_size).build(common), q, cache(dims[0]), cache(dims[1])


def verification_inputs(rows, k, vocab, device="cpu"):
    """The arguments of `rejection_sample`, with drafts that are often but not always likely."""
    generator = torch.Generator().manual_seed(0)
    logits = 4 * torch.randn(rows, k + 1, vocab, generator=generator)
    guesses = logits[:, :k] + torch.randn(rows, k, vocab, generator=generator)
    num_drafts = torch.where(torch.arange(rows) % 4 == 3, torch.arange(rows) % (k + 1), k)
    noise = torch.rand(2, rows, k + 1, dtype=torch.float64, generator=generator)
    inputs = (logits.softmax(-1), guesses.softmax(-1), guesses.argmax(-1), num_drafts, *noise)
    return [tensor.to(device) for tensor in inputs]


def ragged_inputs(counts, source, shape=(), dtype=torch.float32, device="cpu"):
    """The arguments of `gather_ragged`, with three spare entries."""
    size = torch.Size([sum(counts) + 3, *shape])
    values = torch.arange(1, size.numel() + 1).view(size).to(device, dtype)
    old = [0, *accumulate(counts)]
    starts = torch.tensor([old[row] for row in source], device=device)
    offsets = torch.tensor([0, *accumulate(counts[row] for row in source)], device=device)
    return values, starts, offsets
