"""The plain statement of what the engine must compute.

One request, no cache, no batch, the whole sequence recomputed in float64. It shares no
arithmetic with the engine: only the model's description and the stored weights.
"""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from mtpref._params import SamplingParams
from mtpref.models._config import KVGroup, LayerConfig, ModelConfig, MoEConfig
from mtpref.models._weights import Weights, WeightSource


class Oracle:
    def __init__(
        self,
        config: ModelConfig,
        source: WeightSource,
        num_mtp_layers: int = 1,
        mask_first_embedding: bool = True,
    ) -> None:
        self.config = config
        self.weights = Weights(source, dtype=torch.float64)
        self.num_mtp_layers = num_mtp_layers
        self.mask_first_embedding = mask_first_embedding
        shape = (config.vocab_size, config.hidden_size)
        self.embedding = self.weights.take("embed_tokens.weight", *shape)
        if config.tied_head:
            self.head = self.weights.take_or_share("lm_head.weight", self.embedding)
        else:
            self.head = self.weights.take("lm_head.weight", *shape)

    def hidden(self, tokens: Sequence[int]) -> Tensor:
        x = self.embedding[list(tokens)]
        for index, layer in enumerate(self.config.layers):
            x = self._block(self.weights.under(f"layers.{index}"), layer, x)
        return self._norm(self.weights, "norm", x)

    def logits(self, tokens: Sequence[int]) -> Tensor:
        """Row i predicts the token after `tokens[i]`."""
        return self.hidden(tokens) @ self.head.T

    def draft_logits(self, tokens: Sequence[int], drafts: Sequence[int] = ()) -> Tensor:
        """Row i predicts token i + 2 of `tokens + drafts`.

        From row `len(tokens) - 2` on, these are the logits of draft 0, draft 1 and so on.
        """
        sequence = [*tokens, *drafts]
        hidden = self.hidden(tokens[:-1])
        logits, state = self._mtp(sequence[1 : len(tokens)], hidden, depth=0)
        for step in range(1, len(drafts) + 1):
            hidden = torch.cat([hidden, state[-1:]])
            following = sequence[1 : len(tokens) + step]
            more, state = self._mtp(following, hidden, depth=step % self.num_mtp_layers)
            logits = torch.cat([logits, more[-1:]])
        return logits

    def _mtp(self, following: list[int], hidden: Tensor, depth: int) -> tuple[Tensor, Tensor]:
        """MTP layer `depth`'s logits, and the states that it hands on."""
        if depth > 0:
            _, earlier = self._mtp(following, hidden, depth - 1)
            hidden = torch.cat([torch.zeros_like(earlier[:1]), earlier[:-1]])
        config, w = self.config, self.weights.under(f"mtp.{depth}")
        embedded = w.take_or_share("embed_tokens.weight", self.embedding)[following]
        if self.mask_first_embedding:
            embedded[0] = 0
        both = torch.cat([self._norm(w, "enorm", embedded), self._norm(w, "hnorm", hidden)], dim=1)
        x = self._block(
            w, config.mtp_layers[depth], _linear(w, "eh_proj", both, config.hidden_size)
        )
        if config.mtp_shares_norm:
            normed = self._norm(self.weights, "norm", x)
        else:
            normed = self._norm(w, "shared_head.norm", x)
        head = w.take_or_share("shared_head.head.weight", self.head)
        return normed @ head.T, normed if config.mtp_feeds_normed else x

    def _block(self, w: Weights, layer: LayerConfig, x: Tensor) -> Tensor:
        def mlp(x: Tensor) -> Tensor:
            if layer.moe:
                return _moe(w.under("mlp"), layer.moe, x)
            return _mlp(w.under("mlp"), x, self.config.mlp_width)

        normed = self._norm(w, "input_layernorm", x)
        attended = self._attention(w.under("self_attn"), layer.group, normed)
        if self.config.sandwich_norm:
            x = x + self._norm(w, "post_attention_layernorm", attended)
            fed = mlp(self._norm(w, "pre_mlp_layernorm", x))
            return x + self._norm(w, "post_mlp_layernorm", fed)
        x = x + attended
        return x + mlp(self._norm(w, "post_attention_layernorm", x))

    def _attention(self, w: Weights, group: KVGroup, x: Tensor) -> Tensor:
        c, length = self.config, len(x)
        q, k, v = self._project(w, x)
        q = self._rotate(self._norm(w, "q_norm", q) if c.q_norm else q)
        k = self._rotate(self._norm(w, "k_norm", k) if c.k_norm else k)
        distance = torch.arange(length)[:, None] - torch.arange(length)
        visible = (distance >= 0) & (distance < (group.window or length))
        if group.num_sinks:
            sink_k = w.take("param_sink_key", group.num_sinks, *k.shape[1:])
            sink_v = v.new_zeros(group.num_sinks, *v.shape[1:])
            if c.sink_values:
                sink_v = w.take("param_sink_value", *sink_v.shape)
            k = torch.cat([self._norm(w, "k_norm", sink_k) if c.k_norm else sink_k, k])
            v = torch.cat([sink_v, v])
            visible = torch.cat([visible.new_ones(length, group.num_sinks), visible], dim=1)
        kv_head = torch.arange(c.num_heads) // (c.num_heads // c.num_kv_heads)
        scores = torch.einsum("qhd,khd->hqk", q, k[:, kv_head]) / c.head_dim**0.5
        shares = scores.masked_fill(~visible, -torch.inf).softmax(-1)
        out = torch.einsum("hqk,khd->qhd", shares, v[:, kv_head]).flatten(1)
        return _linear(w, "o_proj", out, c.hidden_size, c.o_bias)

    def _project(self, w: Weights, x: Tensor) -> list[Tensor]:
        c = self.config
        shapes = [
            (c.num_heads, c.head_dim),
            (c.num_kv_heads, c.head_dim),
            (c.num_kv_heads, c.value_dim),
        ]
        sizes = [heads * size for heads, size in shapes]
        if c.fused_qkv:
            parts = list(
                _linear(w, "qkv_proj", x, sum(sizes), c.qkv_bias).split_with_sizes(sizes, 1)
            )
        else:
            parts = [
                _linear(w, f"{n}_proj", x, s, c.qkv_bias) for n, s in zip("qkv", sizes, strict=True)
            ]
        return [part.reshape(len(x), *shape) for part, shape in zip(parts, shapes, strict=True)]

    def _rotate(self, x: Tensor) -> Tensor:
        """Read each pair of channels as a complex number, and turn it by its position's angle."""
        dim = self.config.rotary_dim
        real, imaginary = slice(0, dim // 2), slice(dim // 2, dim)
        if self.config.rope_interleaved:
            real, imaginary = slice(0, dim, 2), slice(1, dim, 2)
        speed = self.config.rope_theta ** -(torch.arange(0, dim, 2).double() / dim)
        angle = torch.arange(len(x))[:, None, None] * speed
        turned = torch.complex(x[..., real], x[..., imaginary]) * torch.exp(1j * angle)
        out = x.clone()
        out[..., real], out[..., imaginary] = turned.real, turned.imag
        return out

    def _norm(self, w: Weights, name: str, x: Tensor) -> Tensor:
        size = (x.square().mean(-1, keepdim=True) + self.config.norm_eps).sqrt()
        return x / size * w.take(f"{name}.weight", x.shape[-1])

    def adjust(
        self, logits: Tensor, prompt: Sequence[int], output: Sequence[int], params: SamplingParams
    ) -> Tensor:
        """The logits of the token after `output`, with bias, minimum length and penalties."""
        values: list[float] = logits.tolist()
        for token, bias in params.logit_bias.items():
            values[token] += bias
        if len(output) < params.min_tokens:
            for token in (*params.stop_token_ids, *self.config.eos_token_ids):
                values[token] = -torch.inf
        for token in {*prompt, *output}:
            values[token] *= params.repetition_penalty ** (-1 if values[token] > 0 else 1)
        for token, count in Counter(output).items():
            values[token] -= params.presence_penalty + params.frequency_penalty * count
        return torch.tensor(values, dtype=torch.float64)

    def distribution(
        self, logits: Tensor, prompt: Sequence[int], output: Sequence[int], params: SamplingParams
    ) -> Tensor:
        """What the token after `output` is sampled from."""
        logits = self.adjust(logits, prompt, output, params)
        if params.temperature == 0:
            return (torch.arange(len(logits)) == logits.argmax()).double()
        probs = (logits / params.temperature).softmax(0)
        probs[probs < params.min_p * probs.max()] = 0
        if 0 < params.top_k < len(probs):
            probs[probs < probs.topk(params.top_k).values[-1]] = 0
        probs /= probs.sum()
        mass_of_likelier = (probs * (probs > probs[:, None])).sum(1)
        probs[mass_of_likelier >= params.top_p] = 0
        return probs / probs.sum()

    def is_stop(self, output: Sequence[int], params: SamplingParams) -> bool:
        singles = [
            *params.stop_token_ids,
            *([] if params.ignore_eos else self.config.eos_token_ids),
        ]
        stops = [[token] for token in singles] + [list(stop) for stop in params.stop_sequences]
        ends_in_stop = any(list(output[-len(stop) :]) == stop for stop in stops)
        return ends_in_stop and len(output) > params.min_tokens

    def generate_greedy(self, prompt: Sequence[int], params: SamplingParams) -> list[int]:
        output: list[int] = []
        while len(output) < params.max_tokens and not self.is_stop(output, params):
            logits = self.logits([*prompt, *output])[-1]
            output.append(int(self.adjust(logits, prompt, output, params).argmax()))
        return output


def _linear(w: Weights, name: str, x: Tensor, size: int, bias: bool = False) -> Tensor:
    out = x @ w.take(f"{name}.weight", size, x.shape[-1]).T
    return out + w.take(f"{name}.bias", size) if bias else out


def _mlp(w: Weights, x: Tensor, width: int) -> Tensor:
    gate, up = _linear(w, "gate_proj", x, width), _linear(w, "up_proj", x, width)
    return _linear(w, "down_proj", gate * gate.sigmoid() * up, x.shape[-1])


def _moe(w: Weights, moe: MoEConfig, x: Tensor) -> Tensor:
    logits = _linear(w, "gate", x, moe.num_experts)
    scores = merits = logits.softmax(1) if moe.softmax else logits.sigmoid()
    if moe.bias_shape:
        merits = scores + w.take("gate.e_score_correction_bias", *moe.bias_shape)
    chosen = [_choose_experts(merit, moe) for merit in merits.tolist()]
    shares = scores * torch.tensor([[e in row for e in range(moe.num_experts)] for row in chosen])
    if moe.normalize:
        shares /= shares.sum(1, keepdim=True)
    out = torch.zeros_like(x)
    for expert in range(moe.num_experts):
        out += (
            moe.scale * shares[:, expert, None] * _mlp(w.under(f"experts.{expert}"), x, moe.width)
        )
    if moe.num_shared:
        out += _mlp(w.under("shared_experts"), x, moe.width * moe.num_shared)
    return out


def _choose_experts(merit: list[float], moe: MoEConfig) -> list[int]:
    """The best experts of the best groups. A group is as good as its two best experts."""
    size = moe.num_experts // moe.num_groups
    groups = [range(start, start + size) for start in range(0, moe.num_experts, size)]
    groups.sort(key=lambda group: -sum(sorted(merit[expert] for expert in group)[-2:]))
    allowed = [expert for group in groups[: moe.top_groups] for expert in group]
    return sorted(allowed, key=lambda expert: -merit[expert])[: moe.top_k]
