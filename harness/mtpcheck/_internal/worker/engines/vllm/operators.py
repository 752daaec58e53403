"""Torch stand-ins for the GPU kernels that do only a model's arithmetic."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from mtpcheck._internal.worker.engines.definitions import module_with
from mtpcheck._internal.worker.engines.protocol import UnsupportedError
from mtpcheck._internal.worker.engines.reflection import overwrite
from mtpcheck._internal.worker.engines.vllm.graphs import as_one_kernel

_UNSUPPORTED_ATTENTION_ARGUMENTS = (
    "alibi_slopes",
    "output_scale",
    "mm_prefix_range",
    "rswa_window",
)


def _gated(gate: Callable[[torch.Tensor], torch.Tensor]) -> Callable[[torch.Tensor], torch.Tensor]:
    return lambda x: gate(x.chunk(2, dim=-1)[0]) * x.chunk(2, dim=-1)[1]


def _clamped_swiglu(x: torch.Tensor) -> torch.Tensor:
    gate, up = x[..., ::2].clamp(max=7.0), x[..., 1::2].clamp(-7.0, 7.0)
    return gate * (1.702 * gate).sigmoid() * (up + 1)


_ACTIVATIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "silu": _gated(F.silu),
    "gelu": _gated(F.gelu),
    "gelu_tanh": _gated(partial(F.gelu, approximate="tanh")),
    "swigluoai": _clamped_swiglu,
    "relu2_no_mul": lambda x: x.relu().square(),
}


def attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    out: torch.Tensor,
    cu_seqlens_q: torch.Tensor,
    seqused_k: torch.Tensor,
    softmax_scale: float,
    window_size: tuple[int, int] | None,
    block_table: torch.Tensor,
    softcap: float,
    causal: bool = True,
    sinks: torch.Tensor | None = None,
    **rest: Any,
) -> None:
    """Compute paged attention, in place of vLLM's `unified_attention`.

    It reads the KV cache as the kernel does, through the block table, the sequence lengths and the
    query offsets, so wrong metadata gives wrong results here too.
    """
    unsupported = [name for name in _UNSUPPORTED_ATTENTION_ARGUMENTS if rest.get(name) is not None]
    if unsupported or softcap or causal is not True or k.dtype != q.dtype:
        missing = (
            ", ".join(unsupported)
            or "a soft cap, a quantised cache or attention that is not causal"
        )
        raise UnsupportedError(f"the stand-in for attention does not have {missing}")
    query_ends = cu_seqlens_q[1 : len(seqused_k) + 1].long()
    tokens = torch.arange(min(int(query_ends[-1]), len(q)))
    row = torch.bucketize(tokens, query_ends, right=True)
    query_positions = (seqused_k[row] - query_ends[row] + tokens)[:, None]
    blocks = block_table[:, : max(int(seqused_k.max()) - 1, 0) // k.shape[1] + 1]
    blocks = blocks.clamp(0, len(k) - 1)[row]  # A GPU does not fail on a block out of range either.
    keys, values = k[blocks].flatten(1, 2), v[blocks].flatten(1, 2)
    key_positions = torch.arange(keys.shape[1])
    masked = key_positions > query_positions
    if window_size and window_size[0] >= 0:
        masked |= key_positions < query_positions - window_size[0]
    queries = torch.unflatten(q[: len(tokens)], 1, (k.shape[2], -1))
    scores = (queries @ keys.permute(0, 2, 3, 1)).float() * softmax_scale
    scores.masked_fill_(masked[:, None, None], -torch.inf)
    if sinks is not None:  # Each head has one more score, which takes weight and has no value.
        scores = torch.cat([scores, sinks.view(k.shape[2], -1, 1).expand_as(scores[..., :1])], -1)
    weights = scores.softmax(-1)[..., : len(key_positions)].nan_to_num_(0.0)
    out[: len(tokens)] = (weights.to(v.dtype) @ values.transpose(1, 2)).flatten(1, 2)


def experts(
    x: torch.Tensor,
    w13: torch.Tensor,
    w2: torch.Tensor,
    weights: torch.Tensor,
    ids: torch.Tensor,
    activation: str = "silu",
    biases: Sequence[torch.Tensor] = (),
) -> torch.Tensor:
    """Compute a mixture of experts, in place of vLLM's `fused_experts`.

    Every expert runs on every token. For a small model, that is faster than selecting experts.
    """
    inner = x @ w13.mT + biases[0][:, None] if biases else x @ w13.mT
    outputs = _ACTIVATIONS[activation](inner) @ w2.mT
    outputs = outputs + biases[1][:, None] if biases else outputs
    is_routed = ids >= 0  # A negative id selects no expert.
    expert_weights = torch.zeros(len(x), len(w13)).scatter_add_(
        1, ids.long().clamp(0), weights * is_routed
    )
    return (outputs * expert_weights.T[..., None].to(x.dtype)).sum(0)


class _Generator(torch.Generator):
    """A CPU generator with the offset methods of a CUDA generator.

    The v1 runner rewinds a generator to take back the draw for an unfinished prefill. Only CUDA
    generators can do that, so this one rewinds to its seed.
    """

    def get_offset(self) -> int:
        return 0

    def set_offset(self, offset: int) -> "_Generator":
        self.manual_seed(self.initial_seed())
        return self


def _apply_experts(
    method: Any, layer: Any, x: torch.Tensor, topk_weights: Any, topk_ids: Any, **unused: Any
) -> torch.Tensor:
    activation = str(layer.activation).rpartition(".")[2].lower()
    if activation not in _ACTIVATIONS:
        raise UnsupportedError(f"the stand-in for experts does not have {layer.activation}")
    biases = [] if getattr(layer, "w13_bias", None) is None else [layer.w13_bias, layer.w2_bias]
    local_ids = getattr(layer, "expert_map", None)
    if local_ids is not None:  # Other ranks' experts get -1.
        topk_ids = local_ids[topk_ids.long()].masked_fill(topk_ids < 0, -1)
    return experts(x, layer.w13_weight, layer.w2_weight, topk_weights, topk_ids, activation, biases)


def install() -> None:
    """Patch vLLM and torch to use the stand-ins."""
    from vllm.model_executor.layers.fused_moe import UnquantizedFusedMoEMethod

    triton_attn: Any = module_with("vllm.v1.attention.backends.triton_attn", "TritonAttentionImpl")
    buffer_utils: Any = module_with("vllm.v1.worker.gpu.buffer_utils", "StagedWriteTensor")
    host_buffers: Any = module_with("vllm.v1.worker.cpu.buffer_utils", "UvaBuffer")
    buffer_utils.is_uva_available = host_buffers.is_uva_available = lambda: True
    torch.cuda.get_device_capability = lambda device=None: (9, 0)  # for choosing tile sizes
    # If this function is renamed, its own kernel is interpreted, which is only slower.
    triton_attn.unified_attention = as_one_kernel(attention)
    overwrite(UnquantizedFusedMoEMethod, "apply", _apply_experts)
    UnquantizedFusedMoEMethod.is_monolithic = False  # vLLM's own router then runs.
    torch.Generator = _Generator  # type: ignore[misc]
