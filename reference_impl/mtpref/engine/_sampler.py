"""Turns logits into the distribution that a request samples from.

Logits are [rows, n, vocabulary], and `positions` [rows, n] says which token of the request each
predicts. A position's history is all that stands before it in the batch's row, drafts included,
so every drafted position gets the penalties that it would get without speculation.
"""

import torch
from torch import Tensor

from mtpref.engine._batch import PersistentBatch
from mtpref.engine._shape import StepShape


def adjust_logits(
    logits: Tensor, positions: Tensor, batch: PersistentBatch, shape: StepShape
) -> Tensor:
    """Apply what can change the likeliest token: bias, minimum length and penalties."""
    n = len(logits)
    if shape.features.logit_bias:
        logits = logits + batch.logit_bias[:n, None]
    if shape.features.min_tokens:
        too_early = positions < batch.min_lens[:n, None]
        logits = logits.masked_fill(too_early[..., None] & batch.early_banned[:n, None], -torch.inf)
    if shape.features.penalties:
        longest = shape.max_seq_len + batch.draft_probs.shape[1]
        logits = _penalize(logits, positions, batch, batch.token_ids[:n, :longest])
    return logits


def _penalize(logits: Tensor, positions: Tensor, batch: PersistentBatch, tokens: Tensor) -> Tensor:
    n = len(logits)
    index = torch.arange(tokens.shape[1], device=tokens.device)
    before = index < positions[..., None]
    in_output = before & (index >= batch.prompt_lens[:n, None, None])

    def count(mask: Tensor) -> Tensor:
        return torch.zeros_like(logits).scatter_add_(
            -1, tokens[:, None].expand_as(mask), mask.to(logits.dtype)
        )

    repetition = batch.repetition_penalty[:n, None, None]
    repeated = torch.where(logits > 0, logits / repetition, logits * repetition)
    logits = torch.where(count(before) > 0, repeated, logits)
    counts = count(in_output)
    logits = logits - batch.frequency_penalty[:n, None, None] * counts
    return logits - batch.presence_penalty[:n, None, None] * (counts > 0)


def probabilities(logits: Tensor, batch: PersistentBatch, shape: StepShape) -> Tensor:
    """Apply temperature, min-p, top-k and top-p. A greedy row has all its mass on one token."""
    temperature = batch.temperature[: len(logits), None, None]
    best_logit, best = logits.max(-1, keepdim=True)
    # With the best logit at 0, a tiny temperature cannot overflow.
    probs = ((logits - best_logit) / temperature).softmax(-1)
    if shape.features.truncation:
        probs = _truncate(probs, batch)
    return torch.where(temperature == 0, one_hot(best, probs), probs)


def _truncate(probs: Tensor, batch: PersistentBatch) -> Tensor:
    """Each rule is a floor on the probability, so tokens that tie stay or go together."""
    n = len(probs)
    ranked = probs.sort(-1, descending=True).values
    kth = (batch.top_k[:n, None, None] - 1).clamp(min=0).expand(-1, probs.shape[1], 1)
    floor = torch.maximum(ranked[..., :1] * batch.min_p[:n, None, None], ranked.gather(-1, kth))
    # Top-p counts the mass that the other two have left.
    mass = (ranked * (ranked >= floor)).double().cumsum(-1)
    last = (mass < batch.top_p[:n, None, None] * mass[..., -1:]).sum(-1, keepdim=True)
    probs = probs * (probs >= torch.maximum(floor, ranked.gather(-1, last)))
    return probs / probs.sum(-1, keepdim=True)


def one_hot(token_ids: Tensor, like: Tensor) -> Tensor:
    return torch.zeros_like(like).scatter_(-1, token_ids, 1.0)
