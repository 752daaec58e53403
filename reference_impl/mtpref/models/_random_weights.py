"""Seeded weights whose MTP layers draft well without any training.

The target's prediction is mostly its last token's embedding plus its first layer's attention.
Each MTP layer is given a noisy copy of just that, so it is often right, and what it predicts
depends on its own cache. The target's other parts are what it cannot foresee. `StateCheck` makes
its drafts depend on the hidden state that it is given as well.
"""

import hashlib
import math
import re
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from mtpref.models._config import ModelConfig
from mtpref.models._state_check import StateCheck

_FORESEEN = 1.4  # size of the attention that drafter and target share, beside an embedding's 1
_UNFORESEEN = 0.24  # size of all the other updates together
_COPY_NOISE = 0.005
_HEAD_NOISE = 0.02
_MIXING = 0.005  # of the noise in `eh_proj`
_JITTER = 1e-3  # keeps the rows of the state check from being exact multiples of each other
_OWN_MLP = 0.2  # how much is left of an MTP layer's random MLP
_LOUDEST = 30.0  # scales the norm after an MTP layer's MLP, so that it does not cap the update
_SANDWICH_GAIN = 1.6  # of the state check, as such a model's residual stream is larger
_SHARPNESS = 1.4  # of queries and of keys
_LOGIT_SIZE = 1.2
_HOPS = (1, 3, 7, 13)  # a token is followed by those that lie this far ahead on a ring
_SHARED_WITH_FIRST_LAYER = re.compile(r"mtp\.\d+\.(self_attn\..*|input_layernorm\.weight)")


class RandomWeights:
    """A source that makes up each tensor from its name, and remembers it in `made`."""

    def __init__(self, config: ModelConfig, seed: int) -> None:
        self.config = config
        self.seed = seed
        self.made: dict[str, Tensor] = {}

    def has(self, name: str) -> bool:
        return name in self.made

    def get(self, name: str, shape: tuple[int, ...]) -> Tensor:
        if name not in self.made:
            made = self._make(name, shape)
            self.made[name] = self._check_state(name, made) if name.startswith("mtp.") else made
        return self.made[name]

    def _make(self, name: str, shape: tuple[int, ...]) -> Tensor:
        digest = hashlib.sha256(f"{self.seed} {name}".encode()).digest()
        generator = torch.Generator().manual_seed(int.from_bytes(digest[:4]))
        noise = torch.randn(shape, generator=generator)
        if original := self._original(name):
            return self.get(original, shape) * (1 + _COPY_NOISE * noise)
        if name == "lm_head.weight":
            return self._head(shape, generator) + noise * _HEAD_NOISE / shape[1]
        if name.endswith("eh_proj.weight"):
            return noise * _MIXING / math.sqrt(shape[0])
        if name.endswith("norm.weight"):
            return (0.2 * noise).exp() * self._gain(name)
        if name.endswith("bias"):
            return 0.1 * noise * self._gain(name)
        if name == "embed_tokens.weight":
            return F.rms_norm(noise, shape[1:])
        if name.endswith(("param_sink_key", "param_sink_value")):
            return noise
        return noise * self._gain(name) / math.sqrt(shape[-1])

    @cached_property
    def _check(self) -> StateCheck:
        shape = (self.config.vocab_size, self.config.hidden_size)
        head = self._make("lm_head.weight", shape) * self._vector("norm")
        return StateCheck(self.get("embed_tokens.weight", shape), head)

    def _vector(self, name: str) -> Tensor:
        return self.get(f"{name}.weight", (self.config.hidden_size,))

    def _check_state(self, name: str, weight: Tensor) -> Tensor:
        """Build the `StateCheck` into a weight of an MTP layer."""
        _, depth, part = name.split(".", 2)
        check, sandwich = self._check, self.config.sandwich_norm

        def norm(which: str) -> Tensor:
            return self._vector(f"mtp.{depth}.{which}")

        if part == "eh_proj.weight":
            norms = torch.cat([norm("enorm"), norm("hnorm") * self._vector("norm")])
            return weight + check.projection / norms
        if re.fullmatch(r"self_attn\.(q|k|v|qkv)_proj\.weight", part):
            before = norm("input_layernorm")
            return weight * before @ check.clear / before
        if part == "self_attn.o_proj.weight":
            after = norm("post_attention_layernorm")[:, None] if sandwich else 1
            return check.clear @ (weight * after) / after
        if match := re.fullmatch(r"mlp\.(shared_experts\.)?(gate|up)_proj\.weight", part):
            rows = check.gate(len(weight)) if match[2] == "gate" else check.up(len(weight))
            before = norm("pre_mlp_layernorm" if sandwich else "post_attention_layernorm")
            weight[: len(rows)] = rows / before + _JITTER * weight[: len(rows)]
        if part.endswith("down_proj.weight"):
            weight *= _OWN_MLP
            if not part.startswith("mlp.experts."):
                columns = check.down(weight.shape[1]) * (_SANDWICH_GAIN if sandwich else 1)
                weight[:, : columns.shape[1]] += columns
            # A norm would hide the size of the update, but below its epsilon a norm is linear.
            if sandwich:
                weight *= math.sqrt(self.config.norm_eps) / norm("post_mlp_layernorm")[:, None]
        return weight * _LOUDEST if part == "post_mlp_layernorm.weight" else weight

    def _head(self, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
        """Give each token a few successors, among which the context decides.

        With a head of plain noise, greedy decoding soon repeats one token for ever.
        """
        embedding = self.get("embed_tokens.weight", shape)
        ring = torch.randperm(shape[0], generator=generator)
        head = torch.zeros(shape)
        for hop in _HOPS:
            head[ring.roll(-hop)] += embedding[ring]
        head = F.normalize(head) * _LOGIT_SIZE
        return head / self.get("norm.weight", shape[1:])

    def _original(self, name: str) -> str | None:
        """The target's weight of which an MTP layer's weight is a noisy copy."""
        if match := _SHARED_WITH_FIRST_LAYER.fullmatch(name):
            return f"layers.0.{match[1]}"
        if name.startswith("mtp.") and name.endswith("post_attention_layernorm.weight"):
            return "layers.0.post_attention_layernorm.weight" if self.config.sandwich_norm else None
        return "norm.weight" if name.endswith("shared_head.norm.weight") else None

    def _gain(self, name: str) -> float:
        part = name.split(".")[-2]
        if part in ("q_proj", "k_proj", "q_norm", "k_norm"):
            return _SHARPNESS
        attention_out, mlp_out = "o_proj", "down_proj"
        if self.config.sandwich_norm:  # These norms, not the maps, set the size of an update.
            attention_out, mlp_out = "post_attention_layernorm", "post_mlp_layernorm"
        size = 0.55 if self.config.sandwich_norm else 1.0  # what the maps' outputs come to
        if part == attention_out and name.startswith("layers.0."):
            return _FORESEEN * size
        if part in (attention_out, mlp_out):
            return _UNFORESEEN * size / math.sqrt(len(self.config.layers))
        return 1.0
