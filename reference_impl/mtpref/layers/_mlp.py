"""Feed-forward layers: dense, and mixtures of experts."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mtpref.layers._basic import Linear, frozen
from mtpref.models._config import MoEConfig
from mtpref.models._weights import Weights


class MLP(nn.Module):
    def __init__(self, weights: Weights, hidden_size: int, width: int) -> None:
        super().__init__()
        self.gate_up_proj = Linear.load(
            weights, {"gate_proj": width, "up_proj": width}, hidden_size
        )
        self.down_proj = Linear.load(weights, {"down_proj": hidden_size}, width)

    def forward(self, x: Tensor) -> Tensor:
        gate, up = self.gate_up_proj(x).chunk(2, dim=-1)
        out: Tensor = self.down_proj(F.silu(gate) * up)
        return out


class MoE(nn.Module):
    """Runs every expert on every token, and weighs the unchosen with 0.

    That wastes arithmetic, but no shape depends on the routing, so the host never has to read it.
    """

    def __init__(self, weights: Weights, hidden_size: int, config: MoEConfig) -> None:
        super().__init__()
        self.config = config
        count, width = config.num_experts, config.width
        self.router = frozen(weights.take("gate.weight", count, hidden_size, dtype=torch.float32))
        self.choice_bias = None
        if config.bias_shape:
            name = "gate.e_score_correction_bias"
            self.choice_bias = frozen(weights.take(name, *config.bias_shape, dtype=torch.float32))
        experts = [f"experts.{index}" for index in range(count)]
        parts = {
            f"{expert}.{part}": width for part in ("gate_proj", "up_proj") for expert in experts
        }
        self.gate_up_proj = Linear.load(weights, parts, hidden_size)
        down = [
            weights.take(f"{expert}.down_proj.weight", hidden_size, width) for expert in experts
        ]
        self.down_proj = Linear(torch.cat(down, dim=1))
        self.shared = None
        if config.num_shared:
            self.shared = MLP(
                weights.under("shared_experts"), hidden_size, width * config.num_shared
            )

    def forward(self, x: Tensor) -> Tensor:
        gate, up = self.gate_up_proj(x).view(len(x), 2, self.config.num_experts, -1).unbind(1)
        shares = self._route(x).to(x.dtype)[..., None]
        out: Tensor = self.down_proj((F.silu(gate) * shares * up).flatten(1))
        return out + self.shared(x) if self.shared else out

    def _route(self, x: Tensor) -> Tensor:
        """Each expert's share of each token: [tokens, experts]."""
        config = self.config
        logits = F.linear(x.float(), self.router)
        scores = logits.softmax(-1) if config.softmax else logits.sigmoid()
        # The bias decides which experts are chosen, but not how much they count.
        merit = scores if self.choice_bias is None else scores + self.choice_bias
        if config.top_groups < config.num_groups:
            groups = merit.view(len(x), config.num_groups, -1)
            group_merit = groups.topk(2).values.sum(-1, keepdim=True)
            losers = group_merit.topk(config.num_groups - config.top_groups, 1, largest=False)
            merit = groups.scatter(1, losers.indices.expand(-1, -1, groups.shape[2]), -torch.inf)
        chosen = merit.flatten(1).topk(config.top_k).indices
        shares = scores.gather(1, chosen)
        if config.normalize:
            shares = shares / shares.sum(-1, keepdim=True).clamp(min=1e-20)
        return torch.zeros_like(scores).scatter_(1, chosen, shares * config.scale)
