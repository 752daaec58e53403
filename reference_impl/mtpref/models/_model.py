"""The target model, with the MTP layers that its checkpoint brings."""

import torch.nn.functional as F
from torch import Tensor, nn

from mtpref.layers._attention import StaticSinkAttention
from mtpref.layers._basic import Linear, RMSNorm, frozen
from mtpref.layers._decoder import DecoderLayer
from mtpref.layers._kv_cache import ForwardContext, KVCache
from mtpref.models._config import ModelConfig
from mtpref.models._mtp import MTPLayer
from mtpref.models._weights import Weights


class Model(nn.Module):
    """Holds weights and no other state."""

    def __init__(self, config: ModelConfig, weights: Weights) -> None:
        super().__init__()
        self.config = config
        shape = (config.vocab_size, config.hidden_size)
        self.embedding = frozen(weights.take("embed_tokens.weight", *shape))
        self.layers = nn.ModuleList(
            DecoderLayer(config, index, weights.under(f"layers.{index}"))
            for index in range(len(config.layers))
        )
        self.norm = RMSNorm(weights, "norm", config.hidden_size, config.norm_eps)
        if config.tied_head:
            head = weights.take_or_share("lm_head.weight", self.embedding)
        else:
            head = weights.take("lm_head.weight", *shape)
        self.head = Linear(head)
        self.mtp_layers = nn.ModuleList(
            MTPLayer(config, depth, weights.under(f"mtp.{depth}"), self.embedding, self.norm, head)
            for depth in range(len(config.mtp_layers))
        )

    def forward(self, token_ids: Tensor, context: ForwardContext) -> Tensor:
        """Hidden states after the final norm, which is how the MTP layers read them too."""
        x = F.embedding(token_ids, self.embedding)
        for layer in self.layers:
            x = layer(x, context)
        hidden: Tensor = self.norm(x)
        return hidden

    def compute_logits(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self.head(hidden)
        return logits.float()

    def store_sinks(self, cache: KVCache) -> None:
        for module in self.modules():
            if isinstance(module, StaticSinkAttention) and module.index < len(cache.keys):
                module.store_sinks(cache)
