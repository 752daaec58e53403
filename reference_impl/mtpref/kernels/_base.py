"""The operations that have both a Triton kernel and a torch twin. The twins document them."""

from collections.abc import Callable
from dataclasses import dataclass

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
    raise ValueError(f"kernels must be 'torch', not {name!r}")
