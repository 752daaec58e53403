"""Linear maps and norms. Each takes its tensors from a checkpoint as it is made."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mtpref.models._weights import Weights


def frozen(tensor: Tensor) -> nn.Parameter:
    return nn.Parameter(tensor, requires_grad=False)


class Linear(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        self.weight = frozen(weight)
        self.bias = None if bias is None else frozen(bias)

    @classmethod
    def load(
        cls, weights: Weights, outputs: dict[str, int], inputs: int, bias: bool = False
    ) -> "Linear":
        """One map from the checkpoint's maps of these names and sizes, stacked."""
        weight = torch.cat(
            [weights.take(f"{name}.weight", n, inputs) for name, n in outputs.items()]
        )
        if not bias:
            return cls(weight)
        return cls(
            weight, torch.cat([weights.take(f"{name}.bias", n) for name, n in outputs.items()])
        )

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight, self.bias)


class RMSNorm(nn.Module):
    def __init__(self, weights: Weights, name: str, size: int, eps: float) -> None:
        super().__init__()
        self.weight = frozen(weights.take(f"{name}.weight", size))
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.weight.shape, self.weight, self.eps)
