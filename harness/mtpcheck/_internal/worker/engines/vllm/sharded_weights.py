"""Gives each rank its shard of a tiny model's seeded weights.

The engine on one rank fills its parameters as always, and saves them. Each of several ranks then
passes those whole tensors to its parameters' own weight loaders, so vLLM's code does the sharding.
"""

from functools import cache
from pathlib import Path
from typing import Any

import torch
from vllm.distributed import get_tensor_model_parallel_rank
from vllm.model_executor.layers.vocab_parallel_embedding import VocabParallelEmbedding
from vllm.model_executor.model_loader import register_model_loader

from mtpcheck._internal.worker.engines.protocol import UnsupportedError
from mtpcheck._internal.worker.engines.reflection import parameters_of
from mtpcheck._internal.worker.engines.vllm.tiny.weights import LOAD_FORMAT, SeededLoader


def install(folder: Path, size: int) -> None:
    """Make this process's seeded loader save whole weights if `size` is 1, and else shard them."""

    @register_model_loader(LOAD_FORMAT)
    class Loader(SeededLoader):
        @torch.no_grad()
        def load_weights(self, model: Any, model_config: Any) -> None:
            super().load_weights(model, model_config)
            # A tiny model's folder is named after its config.
            path = folder / f"{Path(model_config.model).name}-{type(model).__name__}.pt"
            if size > 1:
                _load_shards(model, _read(path))
            elif not path.exists():
                torch.save({name: value.data for name, value in model.named_parameters()}, path)


@cache
def _read(path: Path) -> Any:
    if not path.exists():
        raise UnsupportedError("the engine on one rank has not made the model that ranks shard")
    return torch.load(path)


def _load_shards(model: Any, weights: dict[str, torch.Tensor]) -> None:
    for name, parameter in model.named_parameters():
        if name not in weights:
            raise UnsupportedError(
                f"only several ranks have the parameter {name}, so it has no seed"
            )
        owner, _, own_name = name.rpartition(".")
        _load_shard(model.get_submodule(owner), own_name, parameter, weights[name])
    for layer in model.modules():
        if hasattr(layer, "post_weight_load"):  # What it has derived from the weights is stale.
            layer.post_weight_load()


def _load_shard(layer: Any, name: str, parameter: Any, whole: torch.Tensor) -> None:
    loader = getattr(parameter, "weight_loader", None)
    if whole.shape == parameter.shape and not isinstance(layer, VocabParallelEmbedding):
        parameter.copy_(whole)
    elif loader is None:  # The model's own `load_weights` would cut it.
        parameter.copy_(_even_shard(whole, parameter.shape, name))
    elif "expert_id" in parameters_of(loader):
        _load_experts(name, parameter, whole, layer)
    elif isinstance(layer, VocabParallelEmbedding):
        loader(parameter, whole[: layer.org_vocab_size])  # A checkpoint has no padding.
    elif name == "A":  # A Mamba layer's loader makes this from a checkpoint's `A_log`.
        loader(parameter, (-whole).log())
    else:
        loader(parameter, whole)


def _load_experts(name: str, parameter: Any, whole: torch.Tensor, layer: Any) -> None:
    """Load each expert's matrices one by one, as a checkpoint has them."""
    shards = ["w2"]
    if name.startswith("w13"):
        shards = ["w1", "w3"] if getattr(layer.moe_config, "is_act_and_mul", True) else ["w1"]
    for expert, matrices in enumerate(whole):
        for shard, matrix in zip(shards, matrices.chunk(len(shards)), strict=True):
            parameter.weight_loader(parameter, matrix, name, shard_id=shard, expert_id=expert)


def _even_shard(whole: torch.Tensor, shape: torch.Size, name: str) -> torch.Tensor:
    divided = [axis for axis, size in enumerate(shape) if size != whole.shape[axis]]
    if len(divided) != 1 or whole.shape[divided[0]] % shape[divided[0]]:
        raise UnsupportedError(f"the adapter cannot tell how ranks divide the parameter {name}")
    axis = divided[0]
    return whole.narrow(axis, get_tensor_model_parallel_rank() * shape[axis], shape[axis])
