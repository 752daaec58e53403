"""The cases that reference_gpu.py times.

Each public function builds the inputs for one kernel, and returns a dict from an implementation's
name to a call of it: mtpref's first, then torch's and, if it is installed, vLLM's.
"""

from importlib.util import find_spec
from itertools import accumulate
from types import SimpleNamespace

import torch
import torch.nn.functional as F
from torch.nn.attention.bias import causal_lower_right

from mtpref.kernels._base import TORCH_KERNELS
from mtpref.kernels._torch_attention import _visible
from mtpref_testkit.kernel_inputs import attention_inputs, ragged_inputs, verification_inputs

HAS_VLLM = find_spec("vllm") is not None
BLOCK_SIZE, DRAFTS = 16, 3


def attention(kernels, device, dtype, rows, cached, new, group, heads=(32, 8)):
    metadata, q, keys, values = attention_inputs(
        [(cached, new)] * rows,
        group,
        heads=heads,
        dims=(128, 128),
        block_size=BLOCK_SIZE,
        dtype=dtype,
        device=device,
    )
    keys, values = keys.nan_to_num(), values.nan_to_num()  # The peers read masked slots too.
    planned_attention = kernels.plan_attention(metadata)
    calls = {"mtpref": lambda: planned_attention(q, keys, values)}

    # SDPA cannot read a paged cache, so its keys are gathered here, outside the timed call.
    key_index = torch.arange(metadata.max_seq_len, device=device)
    mask = _visible(metadata, key_index, key_index[-new:, None])
    needed = key_index[mask.any(0)]
    slots = metadata.block_table[:, needed // BLOCK_SIZE] * BLOCK_SIZE + needed % BLOCK_SIZE
    dense = [
        x.transpose(1, 2) for x in (q.view(rows, new, *q.shape[1:]), keys[slots], values[slots])
    ]
    masks = {"SDPA, mask": mask[:, needed]}
    if group.window is None:
        masks["SDPA, causal"] = causal_lower_right(new, len(needed))
    for name, bias in masks.items():
        calls[name] = lambda bias=bias: F.scaled_dot_product_attention(
            *dense, attn_mask=bias, enable_gqa=True
        ).transpose(1, 2)
    if HAS_VLLM:
        calls |= _vllm_attention(metadata, q, _paged(keys), _paged(values))
    return calls


def _vllm_attention(metadata, q, keys, values):
    from vllm.v1.attention.ops.triton_unified_attention import unified_attention

    out = torch.empty_like(q)
    shared = {
        "out": out,
        "cu_seqlens_q": metadata.query_start_loc.int(),
        "max_seqlen_q": metadata.max_query_len,
        "seqused_k": metadata.seq_lens.int(),
        "max_seqlen_k": metadata.max_seq_len,
        "softmax_scale": q.shape[-1] ** -0.5,
        "causal": True,
        "window_size": (metadata.group.window - 1, 0) if metadata.group.window else (-1, -1),
        "block_table": metadata.block_table.int(),
        "softcap": 0,
    }

    def triton():
        unified_attention(q, keys, values, **shared, q_descale=None, k_descale=None, v_descale=None)
        return out

    def flash():
        from vllm.vllm_flash_attn import flash_attn_varlen_func

        flash_attn_varlen_func(q, keys, values, **shared)
        return out

    return {"vLLM Triton": triton} | ({"vLLM FlashAttention": flash} if q.is_cuda else {})


def _paged(cache):
    return cache.view(-1, BLOCK_SIZE, *cache.shape[1:])


def write_kv(kernels, device, dtype, tokens):
    k, v = torch.randn(2, tokens, 8, 128, device=device, dtype=dtype)
    slots = torch.randperm(tokens * BLOCK_SIZE, device=device)[:tokens]
    scale = torch.ones((), device=device)

    def into_own_cache(write):
        cache = k.new_zeros(2, tokens * BLOCK_SIZE, 8, 128)

        def call():
            write(k, v, cache[0], cache[1], slots)
            return cache

        return call

    writers = {"mtpref": kernels.write_kv, "torch": TORCH_KERNELS.write_kv}
    if HAS_VLLM and device == "cuda":  # vLLM's launcher queries the GPU's compute capability.
        from vllm.v1.attention.ops.triton_reshape_and_cache_flash import (
            triton_reshape_and_cache_flash,
        )

        writers["vLLM Triton"] = lambda k, v, keys, values, slots: triton_reshape_and_cache_flash(
            k, v, _paged(keys), _paged(values), slots, "auto", scale, scale
        )
    return {name: into_own_cache(write) for name, write in writers.items()}


def verification(kernels, device, rows, vocab, greedy):
    """Verifies drafts starting from logits, because vLLM's rejection sampler starts there.

    vLLM's is given the bonus token, which follows the drafts, outside the timed call.
    """
    p, q, drafts, _, *noise = verification_inputs(rows, DRAFTS, vocab, device)
    logits, counts = p.log(), torch.full((rows,), DRAFTS, device=device)

    def verify(implementation):
        if greedy:
            return implementation.verify_greedy(logits, drafts, counts)
        return implementation.rejection_sample(logits.softmax(-1), q, drafts, counts, *noise)

    calls = {"mtpref": lambda: verify(kernels), "torch": lambda: verify(TORCH_KERNELS)}
    if HAS_VLLM:
        from vllm.v1.sample.rejection_sampler import rejection_sample

        lengths = [DRAFTS] * rows
        arguments = (
            drafts.flatten().int(),
            lengths,
            DRAFTS,
            torch.tensor(list(accumulate(lengths)), dtype=torch.int32, device=device),
            q.flatten(0, 1),
            logits[:, :-1].flatten(0, 1).contiguous(),
            logits[:, -1:].argmax(-1).int(),
            SimpleNamespace(
                all_greedy=greedy,
                all_random=not greedy,
                temperature=torch.full((rows,), float(not greedy), device=device),
                generators={},
            ),
        )
        calls["vLLM" if greedy else "vLLM, own noise"] = lambda: rejection_sample(*arguments)
    return calls


def recovery(kernels, device, rows):
    counts = [1 + row % (DRAFTS + 1) for row in range(rows)]
    inputs = ragged_inputs(counts, [*range(1, rows), 0], (21,), device=device)
    return {
        "mtpref": lambda: kernels.gather_ragged(*inputs),
        "torch": lambda: TORCH_KERNELS.gather_ragged(*inputs),
    }
