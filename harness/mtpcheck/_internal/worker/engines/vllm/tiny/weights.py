"""A model loader that fills each parameter with numbers that only its name and shape determine.

So a target has the same weights with any drafter or none, and in any revision of vLLM.
"""

import zlib
from functools import cache
from typing import Any

import torch
from vllm.model_executor.layers.vocab_parallel_embedding import (
    ParallelLMHead,
    VocabParallelEmbedding,
)
from vllm.model_executor.model_loader import BaseModelLoader, register_model_loader

LOAD_FORMAT = "mtpcheck_seeded"
#: The logarithm of a recurrent state's rate of decay. It is slow, so that a wrong state matters.
_LOG_DECAY_RATE = -2.5


@register_model_loader(LOAD_FORMAT)
class SeededLoader(BaseModelLoader):  # type: ignore[misc]
    def download_model(self, model_config: Any) -> None:
        """Do nothing, as no file has the weights."""

    def load_model(self, *args: Any, **kwargs: Any) -> Any:
        # In this mode `torch.empty` gives NaN, which tells a constructor's value from garbage.
        torch.use_deterministic_algorithms(True, warn_only=True)
        try:
            return super().load_model(*args, **kwargs)
        finally:
            torch.use_deterministic_algorithms(False)

    @torch.no_grad()
    def load_weights(self, model: Any, model_config: Any) -> None:
        torch.use_deterministic_algorithms(False)
        for name, parameter in model.named_parameters():
            if parameter.is_floating_point() and parameter.numel():
                layer = model.get_submodule(name.rpartition(".")[0])
                noise = _noise(f"{type(model).__name__}.{name}", parameter.shape)
                parameter.copy_(_values(name, parameter, layer, noise))
            else:
                parameter.zero_()
        for layer in model.modules():
            if hasattr(layer, "post_weight_load"):  # Its model's `load_weights` would call it.
                layer.post_weight_load()


@cache
def _noise(name: str, shape: tuple[int, ...]) -> torch.Tensor:
    generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
    return torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")


def _values(name: str, parameter: torch.Tensor, layer: Any, noise: torch.Tensor) -> torch.Tensor:
    """Scale the noise so that each layer's output is about as large as its input."""
    if isinstance(layer, VocabParallelEmbedding) and not isinstance(layer, ParallelLMHead):
        return noise
    own_name = name.rpartition(".")[2]
    if own_name == "A_log":
        return _LOG_DECAY_RATE + 0.1 * noise
    if own_name == "A":  # Loading a Mamba layer's `A_log` gives this.
        return -(_LOG_DECAY_RATE + 0.1 * noise).exp()
    if parameter.ndim > 1:
        return noise * float(parameter.shape[-1] ** -0.5)
    # Some norms multiply by their weight, and others by one plus their weight.
    is_scale = "norm" in name.lower() and own_name != "bias" and bool(parameter.ne(0).any())
    return float(is_scale or bool(parameter.eq(1).all())) + 0.1 * noise
