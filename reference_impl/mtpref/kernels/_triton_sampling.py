"""Verification, rejection sampling and batch-index recovery in Triton: one program a row."""

import torch
import triton
import triton.language as tl
from torch import Tensor

_VOCAB_TILE = 4096


@triton.jit
def verify_greedy_kernel(
    out: tl.tensor,
    best: tl.tensor,
    drafts: tl.tensor,
    num_drafts: tl.tensor,
    K: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    row, step = tl.program_id(0), tl.arange(0, TILE)
    tokens = tl.load(best + row * (K + 1) + step, step <= K, 0)
    proposed = tl.load(drafts + row * K + step, step < tl.load(num_drafts + row), -1)
    num_accepted = tl.min(tl.where(proposed == tokens, K, step), 0)
    tl.store(out + row * (K + 1) + step, tl.where(step <= num_accepted, tokens, -1), step <= K)


def verify_greedy(logits: Tensor, drafts: Tensor, num_drafts: Tensor) -> Tensor:
    best = logits.argmax(-1).contiguous()  # Torch spreads this over the whole GPU.
    out, k = torch.empty_like(best), drafts.shape[1]
    verify_greedy_kernel[(len(out),)](
        out, best, drafts.contiguous(), num_drafts, k, triton.next_power_of_2(k + 1)
    )
    return out


@triton.jit
def _residual(
    p: tl.tensor, q: tl.tensor, token: tl.tensor, q_size: tl.tensor, VOCAB: tl.constexpr
) -> tl.tensor:
    """max(p - q, 0) at these tokens, with q read as 0 from token `q_size` on."""
    weights = tl.load(p + token, token < VOCAB, 0.0)
    weights -= tl.load(q + token, token < q_size, 0.0)
    return tl.maximum(weights, 0.0).to(tl.float64)


@triton.jit
def _mass(
    p: tl.tensor, q: tl.tensor, q_size: tl.tensor, VOCAB: tl.constexpr, TILE: tl.constexpr
) -> tl.tensor:
    sums = tl.zeros([TILE], tl.float64)
    for first in range(0, VOCAB, TILE):
        sums += _residual(p, q, first + tl.arange(0, TILE), q_size, VOCAB)
    return tl.sum(sums, 0)


@triton.jit
def rejection_sample_kernel(
    out: tl.tensor,
    target_probs: tl.tensor,
    draft_probs: tl.tensor,
    drafts: tl.tensor,
    num_drafts: tl.tensor,
    accept_noise: tl.tensor,
    sample_noise: tl.tensor,
    K: tl.constexpr,
    VOCAB: tl.constexpr,
    TILE_K: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    row, step = tl.program_id(0).to(tl.int64), tl.arange(0, TILE_K)
    count = tl.load(num_drafts + row)
    is_draft = step < count
    proposed = tl.load(drafts + row * K + step, is_draft, 0)
    p_draft = tl.load(target_probs + (row * (K + 1) + step) * VOCAB + proposed, is_draft, 0.0)
    q_draft = tl.load(draft_probs + (row * K + step) * VOCAB + proposed, is_draft, 0.0)
    noise = tl.load(accept_noise + row * (K + 1) + step, is_draft, 0.0)
    accepted = noise * q_draft.to(tl.float64) < p_draft.to(tl.float64)
    num_accepted = tl.min(tl.where(accepted, K, step), 0)

    p = target_probs + (row * (K + 1) + num_accepted) * VOCAB
    q = draft_probs + (row * K + num_accepted) * VOCAB
    q_size = tl.where(num_accepted < count, VOCAB, 0)  # With no draft rejected, sample from p.
    mass = _mass(p, q, q_size, VOCAB, TILE)
    if mass == 0:
        q_size *= 0
        mass = _mass(p, q, q_size, VOCAB, TILE)

    # Invert the CDF: the answer is the last possible token whose interval starts by `goal`.
    goal = tl.load(sample_noise + row * (K + 1) + num_accepted) * mass
    below = tl.zeros([1], tl.float64)
    found = tl.zeros([TILE], tl.int32)
    for first in range(0, VOCAB, TILE):
        token = first + tl.arange(0, TILE)
        weights = _residual(p, q, token, q_size, VOCAB)
        starts = below + tl.cumsum(weights, 0) - weights
        found = tl.where((weights > 0) & (starts <= goal), token, found)
        below += tl.sum(weights, 0)

    tokens = tl.where(step < num_accepted, proposed, tl.max(found, 0))
    tl.store(out + row * (K + 1) + step, tl.where(step <= num_accepted, tokens, -1), step <= K)


def rejection_sample(
    target_probs: Tensor,
    draft_probs: Tensor,
    drafts: Tensor,
    num_drafts: Tensor,
    accept_noise: Tensor,
    sample_noise: Tensor,
) -> Tensor:
    rows, width, vocab = target_probs.shape
    out = drafts.new_empty(rows, width)
    inputs = (target_probs, draft_probs, drafts, num_drafts, accept_noise, sample_noise)
    rejection_sample_kernel[(rows,)](
        out,
        *(tensor.contiguous() for tensor in inputs),
        K=width - 1,
        VOCAB=vocab,
        TILE_K=triton.next_power_of_2(width),
        TILE=min(triton.next_power_of_2(vocab), _VOCAB_TILE),
        num_warps=8,
    )
    return out


@triton.jit
def gather_ragged_kernel(
    out: tl.tensor,
    values: tl.tensor,
    starts: tl.tensor,
    offsets: tl.tensor,
    width: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    row = tl.program_id(0)
    source, target = tl.load(starts + row) * width, tl.load(offsets + row) * width
    size = tl.load(offsets + row + 1) * width - target
    for first in range(0, size, TILE):
        i = first + tl.arange(0, TILE)
        tl.store(out + target + i, tl.load(values + source + i, i < size), i < size)


def gather_ragged(values: Tensor, starts: Tensor, offsets: Tensor) -> Tensor:
    values = values.contiguous()
    out = torch.zeros_like(values)
    gather_ragged_kernel[(len(starts),)](
        out, values, starts, offsets, values.shape[1:].numel(), 128
    )
    return out
