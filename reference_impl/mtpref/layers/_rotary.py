"""Rotary position embedding."""

from collections.abc import Callable

import torch
from torch import Tensor

from mtpref.models._config import ModelConfig


class RotaryTable:
    """Rotates as `x * cos + x[partner] * sin`. Channels past `rotary_dim` have the angle 0."""

    def __init__(self, model: ModelConfig, length: int, device: str, dtype: torch.dtype) -> None:
        pairs = torch.arange(model.rotary_dim // 2)
        first = 2 * pairs if model.rope_interleaved else pairs
        second = first + (1 if model.rope_interleaved else len(pairs))
        partner = torch.arange(model.head_dim)
        partner[first], partner[second] = second, first
        # In float32 the angle of a late position would lose most of its digits.
        frequency = torch.zeros(model.head_dim, dtype=torch.float64)
        frequency[second] = model.rope_theta ** (-2 * pairs.double() / model.rotary_dim)
        frequency[first] = -frequency[second]
        angles = torch.arange(length)[:, None, None] * frequency
        self.cos = angles.cos().to(device, dtype)
        self.sin = angles.sin().to(device, dtype)
        self.partner = partner.to(device)

    def at(self, positions: Tensor) -> Callable[[Tensor], Tensor]:
        """The rotation of [tokens, heads, size] at these positions."""
        cos, sin = self.cos[positions], self.sin[positions]
        return lambda x: torch.addcmul(x * cos, x.gather(-1, self.partner.expand_as(x)), sin)
