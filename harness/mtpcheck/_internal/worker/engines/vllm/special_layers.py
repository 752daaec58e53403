"""Stand-ins for the layers that only some models have: latent attention, sinks, recurrent state.

Each is put only into a module that the model has imported, so a plain model pays for none.
"""

import ast
import inspect
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from operator import attrgetter
from pathlib import Path
from types import CodeType
from typing import Any

import torch

from mtpcheck._internal.worker.engines.definitions import find, replace_everywhere
from mtpcheck._internal.worker.engines.protocol import UnsupportedError
from mtpcheck._internal.worker.engines.vllm.graphs import as_one_kernel
from mtpcheck._internal.worker.engines.vllm.operators import attention

_MLA_PREFILL = "vllm.v1.attention.backends.mla.prefill"
#: The condition of a guard that asks for a GPU or its communicator, or for fewer than 32 bits.
_ASKS_FOR_A_GPU = re.compile(r"\.is_cuda(_alike)?\b|\bCudaCommunicator\b|\.dtype != torch\.float32")
#: By module, the function that has such a guard in front of code that runs here too.
_GUARDED_FUNCTIONS = {
    "vllm.model_executor.layers.fused_moe.config": "FusedMoEConfig.__post_init__",
    "vllm.model_executor.layers.mamba.ops.gather_initial_states": "gather_initial_states",
    "vllm.model_executor.layers.mamba.ops.scatter_states": "scatter_states",
    "vllm.third_party.flash_linear_attention.ops.chunk": "chunk_gated_delta_rule",
}


def concat_and_cache_mla(
    kv_c: torch.Tensor, k_pe: torch.Tensor, kv_cache: torch.Tensor, slot_mapping: torch.Tensor,
    *args: Any, **kwargs: Any,
) -> None:  # fmt: skip
    """Write each token's latent and rotary key into its slot. A negative slot is padding."""
    _check_not_quantised(kv_cache, kv_c)
    tokens = (slot_mapping >= 0).nonzero()[:, 0]
    slots, size = slot_mapping[tokens], kv_cache.shape[1]
    kv_cache[slots // size, slots % size] = torch.cat([kv_c[tokens], k_pe[tokens]], -1)


def gather_and_maybe_dequant_cache(
    src_cache: torch.Tensor, dst: torch.Tensor, block_table: torch.Tensor,
    cu_seq_lens: torch.Tensor, token_to_seq: torch.Tensor, num_tokens: int, kv_cache_dtype: str,
    scale: torch.Tensor, seq_starts: torch.Tensor | None = None,
) -> None:  # fmt: skip
    """Copy each request's cached latents, from its start on, into consecutive rows of `dst`."""
    _check_not_quantised(src_cache, dst)
    tokens = torch.arange(num_tokens)
    tokens = tokens[tokens < cu_seq_lens[token_to_seq[:num_tokens] + 1]]
    rows, size = token_to_seq[tokens], src_cache.shape[1]
    positions = tokens - cu_seq_lens[rows] + (0 if seq_starts is None else seq_starts[rows])
    dst[tokens] = src_cache[block_table[rows, positions // size], positions % size]


def _check_not_quantised(kv_cache: torch.Tensor, values: torch.Tensor) -> None:
    if kv_cache.dtype != values.dtype:
        raise UnsupportedError("the stand-in for latent attention does not have a quantised cache")


def _router(activation: Callable[[torch.Tensor], torch.Tensor]) -> Callable[..., None]:
    """Make a stand-in for `topk_softmax` or `topk_sigmoid`. The bias only chooses experts."""

    def route(
        topk_weights: torch.Tensor, topk_ids: torch.Tensor, token_expert_indices: torch.Tensor,
        gating_output: torch.Tensor, renormalize: bool = False,
        e_score_correction_bias: torch.Tensor | None = None, routed_scaling_factor: float = 1.0,
        is_padding: torch.Tensor | None = None,
    ) -> None:  # fmt: skip
        scores = activation(gating_output.float())
        biased = scores if e_score_correction_bias is None else scores + e_score_correction_bias
        chosen = biased.topk(topk_ids.shape[1]).indices
        weights = scores.gather(1, chosen)
        total = weights.sum(1, keepdim=True) if renormalize else 1.0
        topk_weights.copy_(weights / total * routed_scaling_factor)
        topk_ids.copy_(chosen)
        if is_padding is not None:
            topk_ids.masked_fill_(is_padding[: len(chosen), None], -1)

    return route


def _flash_attention(s_aux: torch.Tensor | None = None, **arguments: Any) -> None:
    attention(sinks=s_aux, **arguments)


#: By module, the names that are replaced in it.
_REPLACEMENTS: dict[str, dict[str, Callable[..., Any]]] = {
    "vllm._custom_ops": {
        "concat_and_cache_mla": as_one_kernel(concat_and_cache_mla),
        "gather_and_maybe_dequant_cache": as_one_kernel(gather_and_maybe_dequant_cache),
        "topk_softmax": as_one_kernel(_router(lambda logits: logits.softmax(-1))),
        "topk_sigmoid": as_one_kernel(_router(torch.sigmoid)),
    },
    # This metadata only divides FlashAttention's work among the GPU's units, and may be absent.
    "vllm.v1.attention.backends.flash_attn": {"get_scheduler_metadata": lambda **arguments: None},
    "vllm.v1.attention.backends.flash_attn_diffkv": {
        "get_flash_attn_version": lambda *args, **kwargs: 3,
        "flash_attn_varlen_func": as_one_kernel(_flash_attention),
    },
    "vllm.v1.attention.backends.triton_attn_diffkv": {
        "unified_attention_diffkv": as_one_kernel(attention)
    },
}


class _WithoutGpuGuards(ast.NodeTransformer):
    """Removes each `assert` and each `if ...: raise` whose condition asks for a GPU."""

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        return _unless_gpu_guard(node)

    def visit_If(self, node: ast.If) -> ast.AST:
        only_raises = isinstance(node.body[0], ast.Raise) and not node.orelse
        return _unless_gpu_guard(node) if only_raises else self.generic_visit(node)


def _unless_gpu_guard(node: ast.Assert | ast.If) -> ast.stmt:
    is_guard = _ASKS_FOR_A_GPU.search(ast.unparse(node.test))
    return ast.copy_location(ast.Pass(), node) if is_guard else node


@cache
def drop_gpu_guards(function: Any) -> None:
    """Compile a function again without its guards. Its lines keep their numbers."""
    old = function.__code__
    tree = _WithoutGpuGuards().visit(ast.parse(Path(old.co_filename).read_bytes()))
    waiting = [compile(tree, old.co_filename, "exec")]
    while waiting:
        code = waiting.pop()
        if (code.co_name, code.co_firstlineno) == (old.co_name, old.co_firstlineno):
            function.__code__ = code
        waiting += [inner for inner in code.co_consts if isinstance(inner, CodeType)]


def install(config: Any) -> None:
    """Patch the modules that have been imported so far."""
    if config.model_config.use_mla:
        on_cpu = find(f"{_MLA_PREFILL}.cpu_sdpa", "CPUSDPAMLAPrefillBackend")
        replace_everywhere(f"{_MLA_PREFILL}.selector", "get_mla_prefill_backend", lambda _: on_cpu)
    for module, replacements in _REPLACEMENTS.items():
        if module in sys.modules:
            vars(sys.modules[module]).update(replacements)
    for module, name in _GUARDED_FUNCTIONS.items():
        with suppress(AttributeError):  # The module is not imported, or this release differs.
            drop_gpu_guards(inspect.unwrap(attrgetter(name)(sys.modules.get(module))))
    torch.accelerator.current_device_index = lambda: "cpu"  # type: ignore[assignment,return-value]
