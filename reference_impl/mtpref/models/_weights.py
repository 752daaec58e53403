"""How a module asks for its weights."""

from dataclasses import dataclass, replace
from typing import Protocol

import torch
from torch import Tensor


class WeightSource(Protocol):
    """Tensors by the engine's names for them, which are GLM's but for `mtp.N.` as a prefix."""

    def has(self, name: str) -> bool: ...

    def get(self, name: str, shape: tuple[int, ...]) -> Tensor: ...


@dataclass(frozen=True)
class Weights:
    """A module's part of a source. The module states each shape, so the source can check it."""

    source: WeightSource
    device: str = "cpu"
    dtype: torch.dtype = torch.float32
    prefix: str = ""

    def under(self, name: str) -> "Weights":
        return replace(self, prefix=f"{self.prefix}{name}.")

    def take(self, name: str, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        return self.source.get(self.prefix + name, shape).to(self.device, dtype or self.dtype)

    def take_or_share(self, name: str, shared: Tensor) -> Tensor:
        """A weight that a checkpoint may leave out, or store again, when it equals another."""
        if not self.source.has(self.prefix + name):
            return shared
        own = self.take(name, *shared.shape)
        return shared if torch.equal(own, shared) else own
