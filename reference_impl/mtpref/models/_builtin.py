"""The built-in model: made from a seed, with one layer of each kind of attention."""

from functools import cache

import torch

from mtpref.models._config import KVGroup, LayerConfig, ModelConfig
from mtpref.models._model import Model
from mtpref.models._random_weights import RandomWeights
from mtpref.models._weights import Weights

_SINK = LayerConfig(KVGroup(num_sinks=4))
BUILTIN_CONFIG = ModelConfig(
    vocab_size=128,
    hidden_size=64,
    mlp_width=64,
    num_heads=4,
    num_kv_heads=2,
    head_dim=16,
    value_dim=16,
    rotary_dim=8,
    max_positions=512,
    layers=(_SINK, LayerConfig(KVGroup()), LayerConfig(KVGroup(window=8))),
    mtp_layers=(_SINK,) * 3,
    eos_token_ids=(2,),
)


def builtin_weights() -> RandomWeights:
    return RandomWeights(BUILTIN_CONFIG, seed=0)


@cache
def builtin_model(device: str, dtype: torch.dtype) -> Model:
    return Model(BUILTIN_CONFIG, Weights(builtin_weights(), device, dtype))
