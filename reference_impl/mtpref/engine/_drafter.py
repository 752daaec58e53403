"""Proposes the next step's drafts with the model's MTP layers.

At position i the target has read token i, and its hidden state predicts token i + 1. The MTP
layer reads that state together with token i + 1, and predicts token i + 2:

    position          p - 1       p       |  p + 1       p + 2
    token in          t[p]        t[p+1]  |  draft 0     draft 1
    hidden state in   target's    target's|  own, of p   own, of p + 1
    predicts                      draft 0 |  draft 1     draft 2
                      ---- first pass ----|-- one pass for each further draft --

The KV that the further passes write is a guess. The next step's first pass covers the same
positions with the target's hidden states, and replaces it.
"""

from dataclasses import replace

import torch
from torch import Tensor

from mtpref.engine._batch import DRAFT_NOISE, PersistentBatch
from mtpref.engine._request import NO_TOKEN
from mtpref.engine._sampler import adjust_logits, one_hot, probabilities
from mtpref.engine._sampler_output import LogprobsTensors, SamplerOutput, gather_logprobs
from mtpref.engine._shape import StepShape
from mtpref.engine._verifier import Verdict
from mtpref.kernels._torch import draw
from mtpref.layers._kv_cache import KVCache
from mtpref.layers._metadata import AttentionMetadata, CommonAttentionMetadata, MetadataBuilder
from mtpref.models._mtp import MTPModel


class Drafter:
    def __init__(
        self, model: MTPModel, builder: MetadataBuilder, cache: KVCache, num_drafts: int
    ) -> None:
        self.model = model
        self.builder = builder
        self.cache = cache
        self.num_drafts = num_drafts

    def propose(
        self,
        target_hidden: Tensor,
        verdict: Verdict,
        common: CommonAttentionMetadata,
        batch: PersistentBatch,
        shape: StepShape,
    ) -> tuple[SamplerOutput, AttentionMetadata]:
        """Draft for a batch whose verdict is committed. Also return the first pass's metadata."""
        # The token after a chunk is the prompt's next; after an accepted run, the one just sampled.
        next_tokens = batch.token_ids[common.token_rows, common.positions + 1]
        states, metadata = self._forward(next_tokens, target_hidden, common)
        # Rejected drafts ran too, to keep shapes fixed. Attention is causal, so they do no harm.
        last = common.query_start_loc[1:] - 1 - verdict.num_rejected
        logprobs = None
        if shape.features.draft_logprobs is not None:
            logprobs = self._logprobs(states[0], last, verdict, shape.features.draft_logprobs)

        hidden = states[0][last]
        drafts = [self._sample(hidden, 0, batch, shape)]
        seq_lens = common.seq_lens - verdict.num_rejected
        for step in range(1, self.num_drafts):
            one_more = _one_token_each(common, seq_lens + step, common.max_seq_len + step)
            states, _ = self._forward(drafts[-1], self.model.feedback(hidden, step - 1), one_more)
            hidden = states[self.model.depth(step)]
            drafts.append(self._sample(hidden, step, batch, shape))
        return SamplerOutput(torch.stack(drafts, dim=1), logprobs), metadata

    def _forward(
        self, token_ids: Tensor, hidden: Tensor, common: CommonAttentionMetadata
    ) -> tuple[list[Tensor], AttentionMetadata]:
        metadata = self.builder.build(common)
        context = self.cache.context(common, {self.builder.group: metadata})
        return self.model(token_ids, hidden, context), metadata

    def _sample(
        self, hidden: Tensor, step: int, batch: PersistentBatch, shape: StepShape
    ) -> Tensor:
        """Choose each row's draft number `step`, and put it into the batch."""
        n = len(hidden)
        positions = batch.num_tokens[:n, None] + step
        logits = self.model.compute_logits(hidden, step)[:, None]
        logits = adjust_logits(logits, positions, batch, shape)
        scripted = batch.draft_script[:n].gather(1, positions)
        if shape.features.random:
            probs = probabilities(logits, batch, shape)[:, 0]
            # The verifier must know the distribution that the draft really came from.
            probs = torch.where(scripted == NO_TOKEN, probs, one_hot(scripted.clamp(min=0), probs))
            batch.draft_probs[:n, step] = probs
            drafts = draw(probs, batch.noise[:n, :, DRAFT_NOISE].gather(1, positions))
        else:
            drafts = torch.where(scripted == NO_TOKEN, logits.argmax(-1), scripted)
        batch.token_ids[:n].scatter_(1, positions, drafts)
        return drafts[:, 0]

    def _logprobs(
        self, hidden: Tensor, last: Tensor, verdict: Verdict, top: int
    ) -> LogprobsTensors:
        """The drafter's prediction after each of the tokens that this step sampled."""
        first = last + 1 - verdict.num_sampled
        steps = torch.arange(1 + self.num_drafts, device=last.device)
        index = torch.minimum(first[:, None] + steps, last[:, None])
        logits = self.model.compute_logits(hidden[index], 0)
        return gather_logprobs(logits, logits.argmax(-1), verdict.num_sampled, top)


def _one_token_each(
    common: CommonAttentionMetadata, seq_lens: Tensor, max_seq_len: int
) -> CommonAttentionMetadata:
    """Metadata for a pass over the last position of each row."""
    steps = torch.arange(len(seq_lens) + 1, device=seq_lens.device)
    return replace(
        common,
        query_start_loc=steps,
        token_rows=steps[:-1],
        positions=seq_lens - 1,
        seq_lens=seq_lens,
        max_query_len=1,
        max_seq_len=max_seq_len,
        num_decodes=len(seq_lens),
        decode_len=1,
    )
