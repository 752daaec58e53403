"""Checks the drafts against the target, and rolls back those that fail."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mtpref.engine._batch import ACCEPT_NOISE, SAMPLE_NOISE, PersistentBatch
from mtpref.engine._request import NO_TOKEN
from mtpref.engine._sampler import adjust_logits, probabilities
from mtpref.engine._sampler_output import SamplerOutput, gather_logprobs
from mtpref.engine._shape import StepShape
from mtpref.kernels._base import Kernels
from mtpref.layers._metadata import CommonAttentionMetadata


@dataclass(frozen=True)
class Verdict:
    output: SamplerOutput
    num_sampled: Tensor  # [rows]: the accepted drafts and one more, or 0 in mid-prefill
    num_rejected: Tensor  # [rows]


def scored_tokens(batch: PersistentBatch, common: CommonAttentionMetadata) -> Tensor:
    """Which of the step's tokens need logits: [rows, 1 + drafts].

    They are a request's last known token and its drafts. A prefill repeats its last token.
    """
    last = common.query_start_loc[1:, None] - 1
    first = last - (common.seq_lens - batch.num_tokens[: len(last)]).clamp(min=0)[:, None]
    steps = torch.arange(1 + batch.draft_probs.shape[1], device=last.device)
    return torch.minimum(first + steps, last)


def verify(logits: Tensor, batch: PersistentBatch, shape: StepShape, kernels: Kernels) -> Verdict:
    """Sample each row's new tokens from the target's `logits` [rows, 1 + drafts, vocabulary]."""
    n, width, _ = logits.shape
    # What a row ran past its known tokens is drafts. One that fell short samples nothing.
    overshoot = batch.num_computed[:n] + batch.query_lens[:n] - batch.num_tokens[:n]
    num_drafts = overshoot.clamp(min=0)
    positions = batch.num_tokens[:n, None] + torch.arange(width, device=logits.device)
    drafts = batch.token_ids[:n].gather(1, positions[:, :-1])

    adjusted = adjust_logits(logits, positions, batch, shape)
    if shape.features.random:
        tokens = kernels.rejection_sample(
            probabilities(adjusted, batch, shape),
            batch.draft_probs[:n],
            drafts,
            num_drafts,
            batch.noise[:n, :, ACCEPT_NOISE].gather(1, positions),
            batch.noise[:n, :, SAMPLE_NOISE].gather(1, positions),
        )
    else:
        tokens = kernels.verify_greedy(adjusted, drafts, num_drafts)
    tokens = tokens.masked_fill(overshoot[:, None] < 0, NO_TOKEN)

    num_sampled = (tokens != NO_TOKEN).sum(1)
    logprobs = None
    if shape.features.logprobs is not None:
        logprobs = gather_logprobs(logits, tokens, num_sampled, shape.features.logprobs)
    num_accepted = (num_sampled - 1).clamp(min=0)
    return Verdict(SamplerOutput(tokens, logprobs), num_sampled, num_drafts - num_accepted)


def commit(verdict: Verdict, batch: PersistentBatch) -> None:
    """Append the new tokens, and roll back the rejected drafts.

    Rolling back is only arithmetic. The KV of a rejected draft stays in its slot, past
    `num_computed` where nothing reads it, until the next step writes over it.
    """
    tokens = verdict.output.token_ids
    n, width = tokens.shape
    positions = batch.num_tokens[:n, None] + torch.arange(width, device=tokens.device)
    batch.token_ids[:n].scatter_(1, positions, tokens.clamp(min=0))
    batch.num_tokens[:n].add_(verdict.num_sampled)
    batch.num_computed[:n].add_(batch.query_lens[:n] - verdict.num_rejected)
