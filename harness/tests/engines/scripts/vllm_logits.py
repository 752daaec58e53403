"""Computes logits with vLLM's own target and MTP modules, under vLLM's Python and without mtpref.

Usage: python vllm_logits.py SCRATCH TOKENS_JSON CHECKPOINT...; writes SCRATCH/logits.pt.

vLLM's own code reads the config, loads the weights and runs the modules. Beside the stand-ins
for the device that mtpcheck's adapter lists, three compiled operators are written out in torch:
attention (with the sinks that vLLM's layer holds), the experts' matrix products (with the experts
that vLLM's router chose), and the softmax router of ERNIE's target.
"""

import json
import sys
from pathlib import Path

import torch
import torch.nn.functional as F

from mtpcheck._internal.worker.engines.vllm import host


def attention(layer, q, k, v, output_shape=None):
    length = len(q)
    q = q.view(length, layer.num_heads, -1)
    k, v = k.view(length, layer.num_kv_heads, -1), v.view(length, layer.num_kv_heads, -1)
    if getattr(layer, "sink_len", 0):
        k, v = torch.cat([layer.sink_key, k]), torch.cat([layer.sink_value, v])
    visible = torch.ones(length, len(k), dtype=torch.bool).tril(len(k) - length)
    q, k, v = (x.transpose(0, 1) for x in (q, k, v))
    out = F.scaled_dot_product_attention(q, k, v, visible, scale=layer.impl.scale, enable_gqa=True)
    return out.transpose(0, 1).flatten(1)


def experts(method, layer, x, topk_weights, topk_ids, **unused):
    gate, up = torch.einsum("tkoi,ti->tko", layer.w13_weight[topk_ids], x).chunk(2, dim=-1)
    return torch.einsum(
        "tkoi,tki,tk->to", layer.w2_weight[topk_ids], F.silu(gate) * up, topk_weights
    )


def topk_softmax(weights, ids, unused, logits, renormalize, bias, is_padding):
    scores = logits.softmax(-1)
    ids.copy_((scores + bias).topk(ids.shape[1]).indices)
    weights.copy_(scores.gather(1, ids.long()))
    if renormalize:
        weights /= weights.sum(-1, keepdim=True)


def stand_in_for_operators():
    from vllm import _custom_ops
    from vllm.model_executor.layers.attention import Attention
    from vllm.model_executor.layers.attention.static_sink_attention import StaticSinkAttention
    from vllm.model_executor.layers.fused_moe import UnquantizedFusedMoEMethod

    Attention.forward = StaticSinkAttention.forward = attention
    _custom_ops.topk_softmax = topk_softmax
    UnquantizedFusedMoEMethod.apply = experts
    UnquantizedFusedMoEMethod.is_monolithic = False  # vLLM's own router then runs.


def keep_sink_layer_members():
    """Skip the sink layer's second `CustomOp.__init__`, as it wipes the layer's buffers.

    Without its buffers, no weight can be loaded.
    """
    from vllm.model_executor.custom_op import CustomOp

    original = CustomOp.__init__

    def init_once(op, *args, **kwargs):
        if "_buffers" not in vars(op):
            original(op, *args, **kwargs)

    CustomOp.__init__ = init_once


def load(folder, scratch, is_first):
    """Return vLLM's config, target and MTP head for a checkpoint."""
    from vllm.config import set_current_vllm_config
    from vllm.engine.arg_utils import EngineArgs
    from vllm.model_executor.model_loader import get_model

    config = EngineArgs(
        model=str(folder),
        trust_remote_code=True,  # for the config class that comes with the tiny openPangu
        enforce_eager=True,
        dtype="float32",
        max_model_len=64,
        compilation_config={"custom_ops": ["none"]},
        speculative_config={"method": "mtp", "num_speculative_tokens": 1},
    ).create_engine_config()
    with set_current_vllm_config(config):
        if is_first:
            host.init_single_process_groups(scratch)
        draft_config = config.speculative_config.draft_model_config
        return (
            config,
            get_model(vllm_config=config),
            get_model(vllm_config=config, model_config=draft_config),
        )


@torch.no_grad()
def all_logits(family, tokens, config, target, head):
    from vllm.forward_context import set_forward_context

    positions = torch.arange(len(tokens) - 1)
    with set_forward_context(None, config):
        hidden = target(tokens[:-1], positions)
    logits = {"target": target.compute_logits(hidden)}

    def head_logits(final_norm=lambda x: x):
        with set_forward_context(None, config):
            out = head(tokens[1:], positions, hidden.clone())
        return head.compute_logits(final_norm(out[0] if isinstance(out, tuple) else out))

    [block] = [layer.mtp_block for layer in head.model.layers.values()]
    if family == "ernie4_5_moe":
        # vLLM builds this head from a Llama block, which pairs rotary channels differently from
        # ERNIE, and leaves out the final norm. On both points, FastDeploy and transformers agree
        # with each other and not with vLLM.
        logits["head as shipped"] = head_logits()
        block.self_attn.rotary_emb = target.model.layers[0].self_attn.rotary_emb
        return logits | {"head": head_logits(target.model.norm)}
    if family == "openpangu":
        # As shipped, this head reads an attribute that its block lacks, and its sink keys are
        # normalised only before they are loaded. The target normalises them after loading.
        block.use_sequence_parallel_moe = False
        block.self_attn.post_weight_load()
    return logits | {"head": head_logits()}


def main():
    scratch, tokens = Path(sys.argv[1]), torch.tensor(json.loads(sys.argv[2]))
    host.import_on_host(scratch)
    stand_in_for_operators()
    keep_sink_layer_members()
    logits = {}
    for folder in map(Path, sys.argv[3:]):
        models = load(folder, scratch, is_first=not logits)
        logits[folder.name] = all_logits(folder.name, tokens, *models)
    torch.save(logits, scratch / "logits.pt")


if __name__ == "__main__":
    main()
