"""The operations that have both a Triton kernel and a torch twin. The twins document them."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec

from torch import Tensor

from mtpref.kernels import _torch, _torch_attention
from mtpref.kernels._torch_attention import Attend
from mtpref.layers._metadata import AttentionMetadata


@dataclass(frozen=True)
class Kernels:
    write_kv: Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], None]
    plan_attention: Callable[[AttentionMetadata], Attend]
    verify_greedy: Callable[[Tensor, Tensor, Tensor], Tensor]
    rejection_sample: Callable[[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor], Tensor]
    gather_ragged: Callable[[Tensor, Tensor, Tensor], Tensor]


TORCH_KERNELS = Kernels(
    _torch_attention.write_kv,
    _torch_attention.plan_attention,
    _torch.verify_greedy,
    _torch.rejection_sample,
    _torch.gather_ragged,
)


def load_kernels(name: str, device: str) -> Kernels:
    if name == "torch":
        return TORCH_KERNELS
    if name != "triton":
        raise ValueError(f"kernels must be 'torch' or 'triton', not {name!r}")
    if find_spec("triton") is None:
        raise ValueError("kernels='triton' needs the triton package; kernels='torch' does not")
    if device == "cpu" and os.environ.get("TRITON_INTERPRET") != "1":
        raise ValueError("kernels='triton' on a CPU needs TRITON_INTERPRET=1 in the environment")
    from mtpref.kernels import _triton_attention, _triton_sampling

    return Kernels(
        _triton_attention.write_kv,
        _triton_attention.plan_attention,
        _triton_sampling.verify_greedy,
        _triton_sampling.rejection_sample,
        _triton_sampling.gather_ragged,
    )
