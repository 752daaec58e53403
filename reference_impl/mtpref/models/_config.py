"""One description of a model, which covers every family."""

from dataclasses import dataclass

# Block 0 of each group belongs to no request. It fills block tables, and padding writes to it.
NULL_BLOCK = 0


@dataclass(frozen=True)
class KVGroup:
    """A kind of attention. Layers of one kind share a block table."""

    window: int | None = None  # a query sees this many positions, its own included
    num_sinks: int = 0

    @property
    def kind(self) -> str:
        if self.num_sinks:
            return "static_sink"
        return "full" if self.window is None else "sliding_window"

    def sink_blocks(self, block_size: int) -> range:
        return range(NULL_BLOCK + 1, self.first_free_block(block_size))

    def first_free_block(self, block_size: int) -> int:
        return NULL_BLOCK + 1 + -(-self.num_sinks // block_size)


@dataclass(frozen=True, kw_only=True)
class MoEConfig:
    num_experts: int
    top_k: int
    width: int
    num_shared: int
    bias_shape: tuple[int, ...] | None  # of the bias on the choice of experts, as it is stored
    softmax: bool = False  # otherwise the scores are sigmoids
    normalize: bool = True
    scale: float = 1.0
    num_groups: int = 1
    top_groups: int = 1


@dataclass(frozen=True)
class LayerConfig:
    group: KVGroup
    moe: MoEConfig | None = None


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    vocab_size: int
    hidden_size: int
    mlp_width: int
    num_heads: int
    num_kv_heads: int
    head_dim: int
    value_dim: int
    rotary_dim: int
    max_positions: int
    layers: tuple[LayerConfig, ...]
    mtp_layers: tuple[LayerConfig, ...]  # all of one group
    eos_token_ids: tuple[int, ...] = ()
    rope_theta: float = 10000.0
    rope_interleaved: bool = False  # pairs are neighbours, not half the rotary width apart
    norm_eps: float = 1e-5
    tied_head: bool = False
    fused_qkv: bool = False
    qkv_bias: bool = False
    o_bias: bool = False
    q_norm: bool = False
    k_norm: bool = False
    sandwich_norm: bool = False
    sink_values: bool = True  # otherwise the sinks' values are zeros
    mtp_shares_norm: bool = False  # the MTP layers end in the target's final norm
    mtp_feeds_normed: bool = False  # the next draft reads the state after that norm, not before

    @property
    def groups(self) -> list[KVGroup]:
        return list(dict.fromkeys(layer.group for layer in self.layers + self.mtp_layers))
