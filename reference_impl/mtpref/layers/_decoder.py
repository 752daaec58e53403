"""A transformer block, as the target and the MTP layers both use it."""

from torch import Tensor, nn

from mtpref.layers._attention import Attention, StaticSinkAttention
from mtpref.layers._basic import RMSNorm
from mtpref.layers._kv_cache import ForwardContext
from mtpref.layers._mlp import MLP, MoE
from mtpref.models._config import ModelConfig
from mtpref.models._weights import Weights


class DecoderLayer(nn.Module):
    def __init__(self, config: ModelConfig, index: int, weights: Weights) -> None:
        super().__init__()

        def norm(name: str) -> RMSNorm:
            return RMSNorm(weights, name, config.hidden_size, config.norm_eps)

        layer = (config.layers + config.mtp_layers)[index]
        attention = StaticSinkAttention if layer.group.num_sinks else Attention
        self.attention_norm = norm("input_layernorm")
        self.attention = attention(config, layer.group, index, weights.under("self_attn"))
        # With sandwich norms, the checkpoint's "post_attention_layernorm" changes its meaning.
        sandwich = config.sandwich_norm
        self.attention_out_norm = norm("post_attention_layernorm") if sandwich else None
        self.mlp_norm = norm("pre_mlp_layernorm" if sandwich else "post_attention_layernorm")
        self.mlp_out_norm = norm("post_mlp_layernorm") if sandwich else None
        self.mlp = (
            MoE(weights.under("mlp"), config.hidden_size, layer.moe)
            if layer.moe
            else MLP(weights.under("mlp"), config.hidden_size, config.mlp_width)
        )

    def forward(self, x: Tensor, context: ForwardContext) -> Tensor:
        update = self.attention(self.attention_norm(x), context)
        x = x + (self.attention_out_norm(update) if self.attention_out_norm else update)
        update = self.mlp(self.mlp_norm(x))
        out: Tensor = x + (self.mlp_out_norm(update) if self.mlp_out_norm else update)
        return out
