"""Launches vLLM's kernels for latent attention and gated delta nets, on small seeded tensors.

`audit_vllm.py` calls `launch_all` after it has imported vLLM.
"""

from unittest.mock import patch

import torch
from torch import rand, randn, zeros

from mtpcheck._internal.worker.engines.definitions import find

DELTA_NET = "vllm.third_party.flash_linear_attention.ops"
KEY_HEADS, VALUE_HEADS, HEAD_SIZE = 1, 2, 16


def integers(*values):
    return torch.tensor(values, dtype=torch.int32)


def latent_attention():
    decode = find("vllm.v1.attention.ops.triton_decode_attention", "decode_attention_fwd")
    merge = find("vllm.v1.attention.ops.triton_merge_attn_states", "merge_attn_states")
    queries, cache = randn(2, 4, 320), randn(6, 16, 1, 320)
    outputs, partial_sums, splits = (zeros(2, 4, 256), zeros(2, 4)), zeros(2, 4, 2, 257), 2
    blocks, lengths = integers([1, 3], [2, 0]), integers(20, 5)
    tensors = (queries, cache, cache[..., :256], *outputs, blocks, lengths, partial_sums)
    decode(*tensors, splits, sm_scale=0.1, page_size=16, is_mla=True)
    merge(zeros(3, 2, 32), randn(3, 2, 32), randn(2, 3), randn(3, 2, 32), randn(2, 3), zeros(2, 3))


def convolution():
    module = "vllm.model_executor.layers.mamba.ops.causal_conv1d"
    states, weights, slots = randn(5, 5, 64).transpose(1, 2), randn(64, 4), integers(1, 3)
    starts, has_state = integers(0, 19, 21), torch.tensor([False, True])
    find(module, "causal_conv1d_fn")(
        randn(21, 64).T, weights, None, states, starts, slots, has_state
    )
    find(module, "causal_conv1d_update")(
        randn(6, 64),
        states,
        weights,
        activation="silu",
        conv_state_indices=slots,
        num_accepted_tokens=integers(2, 1),
        query_start_loc=integers(0, 3, 6),
        max_query_len=3,
    )


def delta_net_prefill():
    """The first sequence is longer than a chunk of 64 tokens."""
    prepare = find(f"{DELTA_NET}.fused_gdn_prefill_post_conv", "fused_post_conv_prep")
    mixed = randn(75, (2 * KEY_HEADS + VALUE_HEADS) * HEAD_SIZE)
    gates = (*randn(2, 75, VALUE_HEADS), -rand(VALUE_HEADS), randn(VALUE_HEADS))
    inputs = prepare(mixed, *gates, KEY_HEADS, HEAD_SIZE, HEAD_SIZE)
    find(f"{DELTA_NET}.l2norm", "l2norm_fwd")(randn(5, HEAD_SIZE))
    find(f"{DELTA_NET}.chunk", "chunk_gated_delta_rule_fwd")(
        *(tensor[None] for tensor in inputs),
        scale=0.25,
        initial_state=randn(2, VALUE_HEADS, HEAD_SIZE, HEAD_SIZE),
        output_final_state=True,
        cu_seqlens=integers(0, 70, 75),
    )


def delta_net_verification():
    """Two requests verify two drafts each, from the state after their last accepted token."""
    find(f"{DELTA_NET}.fused_sigmoid_gating", "fused_sigmoid_gating_delta_rule_update")(
        A_log=randn(VALUE_HEADS),
        a=randn(6, VALUE_HEADS),
        b=randn(6, VALUE_HEADS),
        dt_bias=randn(VALUE_HEADS),
        q=randn(1, 6, KEY_HEADS, HEAD_SIZE),
        k=randn(1, 6, KEY_HEADS, HEAD_SIZE),
        v=randn(1, 6, VALUE_HEADS, HEAD_SIZE),
        initial_state=randn(8, VALUE_HEADS, HEAD_SIZE, HEAD_SIZE),
        cu_seqlens=integers(0, 3, 6),
        ssm_state_indices=integers([1, 2, 3], [4, 5, 6]),
        num_accepted_tokens=integers(2, 1),
        use_qk_l2norm_in_kernel=True,
    )


def launch_all():
    torch.manual_seed(0)
    with patch.object(torch.accelerator, "current_device_index", lambda: 0):
        latent_attention()
        convolution()
        delta_net_prefill()
        delta_net_verification()
