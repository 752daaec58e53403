"""Torch in place of the kernels that only do a model's arithmetic."""

from typing import Any

import torch
import torch.nn.functional as F

from mtpcheck._internal.worker.engines.protocol import UnsupportedError
from mtpcheck._internal.worker.engines.vllm.graphs import as_one_kernel

_BEYOND_ATTENTION = ("alibi_slopes", "sinks", "output_scale", "mm_prefix_range", "rswa_window")


def attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    out: torch.Tensor,
    cu_seqlens_q: torch.Tensor,
    seqused_k: torch.Tensor,
    softmax_scale: float,
    window_size: tuple[int, int],
    block_table: torch.Tensor,
    softcap: float,
    causal: bool = True,
    **rest: Any,
) -> None:
    """It reads the cache as the kernel does: by the block table, the lengths and the offsets."""
    beyond = [name for name in _BEYOND_ATTENTION if rest.get(name) is not None]
    if beyond or softcap or causal is not True or k.dtype != q.dtype:
        what = ", ".join(beyond) or "a soft cap, a quantised cache or attention that is not causal"
        raise UnsupportedError(f"the stand-in for attention does not have {what}")
    ends = cu_seqlens_q[1 : len(seqused_k) + 1].long()
    tokens = torch.arange(min(int(ends[-1]), len(q)))
    row = torch.bucketize(tokens, ends, right=True)
    last = (seqused_k[row] - ends[row] + tokens)[:, None]
    blocks = block_table[:, : max(int(seqused_k.max()) - 1, 0) // k.shape[1] + 1]
    blocks = blocks.clamp(0, len(k) - 1)[row]  # past its end a GPU would read something too
    keys, values = k[blocks].flatten(1, 2), v[blocks].flatten(1, 2)
    places = torch.arange(keys.shape[1])
    unseen = places > last
    if window_size[0] >= 0:
        unseen |= places < last - window_size[0]
    queries = torch.unflatten(q[: len(tokens)], 1, (k.shape[2], -1))
    scores = (queries @ keys.permute(0, 2, 3, 1)).float() * softmax_scale
    weights = scores.masked_fill_(unseen[:, None, None], -torch.inf).softmax(-1).nan_to_num_(0.0)
    out[: len(tokens)] = (weights.to(v.dtype) @ values.transpose(1, 2)).flatten(1, 2)


def experts(
    x: torch.Tensor, w13: torch.Tensor, w2: torch.Tensor, weights: torch.Tensor, ids: torch.Tensor
) -> torch.Tensor:
    """Every expert on every token. For a small model that is faster than picking them."""
    gate, up = (x @ w13.mT).chunk(2, dim=-1)
    shares = torch.zeros(len(x), len(w13)).scatter_add_(
        1, ids.long().clamp(0), weights * (ids >= 0)
    )
    return (((F.silu(gate) * up) @ w2.mT) * shares.T[..., None].to(x.dtype)).sum(0)


class _Generator(torch.Generator):
    """The older runner takes back the draw of a prompt that is not yet whole, as only CUDA can."""

    def get_offset(self) -> int:
        return 0

    def set_offset(self, offset: int) -> "_Generator":
        self.manual_seed(self.initial_seed())
        return self


def _apply_experts(
    method: Any, layer: Any, x: torch.Tensor, topk_weights: Any, topk_ids: Any, **unused: Any
) -> torch.Tensor:
    if "silu" not in str(layer.activation).lower():
        raise UnsupportedError(f"the stand-in for experts does not have {layer.activation}")
    return experts(x, layer.w13_weight, layer.w2_weight, topk_weights, topk_ids)


def install() -> None:
    from vllm.model_executor.layers.fused_moe import UnquantizedFusedMoEMethod
    from vllm.v1.attention.backends import triton_attn
    from vllm.v1.worker.cpu import buffer_utils as host_buffers
    from vllm.v1.worker.gpu import buffer_utils

    buffer_utils.is_uva_available = host_buffers.is_uva_available = lambda: True
    torch.cuda.get_device_capability = lambda device=None: (9, 0)  # asked for a tile's size
    triton_attn.unified_attention = as_one_kernel(attention)
    UnquantizedFusedMoEMethod.apply = _apply_experts
    UnquantizedFusedMoEMethod.is_monolithic = False  # so that vLLM's own router runs
    torch.Generator = _Generator  # type: ignore[misc]
