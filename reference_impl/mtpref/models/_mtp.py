"""The MTP head: one block for each layer, fed a hidden state and the token that follows it."""

from collections.abc import Sequence
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mtpref.layers._basic import Linear, RMSNorm, frozen
from mtpref.layers._decoder import DecoderLayer
from mtpref.layers._kv_cache import ForwardContext
from mtpref.models._config import ModelConfig
from mtpref.models._weights import Weights


class MTPLayer(nn.Module):
    def __init__(
        self,
        config: ModelConfig,
        depth: int,
        weights: Weights,
        embedding: Tensor,
        target_norm: RMSNorm,
        head: Tensor,
    ) -> None:
        super().__init__()
        size, eps = config.hidden_size, config.norm_eps
        self.embedding = frozen(weights.take_or_share("embed_tokens.weight", embedding))
        self.enorm = RMSNorm(weights, "enorm", size, eps)
        self.hnorm = RMSNorm(weights, "hnorm", size, eps)
        self.eh_proj = Linear.load(weights, {"eh_proj": size}, 2 * size)
        self.block = DecoderLayer(config, len(config.layers) + depth, weights)
        shared = config.mtp_shares_norm
        self.norm = target_norm if shared else RMSNorm(weights, "shared_head.norm", size, eps)
        self.head = Linear(weights.take_or_share("shared_head.head.weight", head))

    def forward(
        self, token_ids: Tensor, hidden: Tensor, context: ForwardContext, mask_first: bool
    ) -> Tensor:
        embedded = F.embedding(token_ids, self.embedding)
        if mask_first:
            embedded = embedded.masked_fill(context.common.positions[:, None] == 0, 0)
        x = self.eh_proj(torch.cat([self.enorm(embedded), self.hnorm(hidden)], dim=-1))
        out: Tensor = self.block(x, context)
        return out


class MTPModel(nn.Module):
    """The MTP layers in use. They take turns: draft k comes from layer k modulo their number."""

    def __init__(
        self, layers: Sequence[nn.Module], mask_first_embedding: bool, feeds_normed: bool
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self.mask_first_embedding = mask_first_embedding
        self.feeds_normed = feeds_normed

    def forward(self, token_ids: Tensor, hidden: Tensor, context: ForwardContext) -> list[Tensor]:
        """Each layer's hidden states. All layers run, as each needs KV at every position.

        Layer d looks one token further ahead than layer d - 1. So with the same token it reads
        that layer's state from one position earlier, as it did in training.
        """
        states: list[Tensor] = []
        for depth, layer in enumerate(self.layers):
            if depth > 0:
                hidden = context.one_position_back(depth - 1, self.feedback(states[-1], depth - 1))
            states.append(layer(token_ids, hidden, context, self.mask_first_embedding))
        return states

    def depth(self, step: int) -> int:
        return step % len(self.layers)

    def compute_logits(self, hidden: Tensor, step: int) -> Tensor:
        layer = self._layer(step)
        logits: Tensor = layer.head(layer.norm(hidden))
        return logits.float()

    def feedback(self, hidden: Tensor, step: int) -> Tensor:
        """The state of draft `step`, as the next draft reads it."""
        return self._layer(step).norm(hidden) if self.feeds_normed else hidden

    def _layer(self, step: int) -> MTPLayer:
        return cast(MTPLayer, self.layers[self.depth(step)])
