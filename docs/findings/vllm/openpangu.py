"""vLLM 0.35.0: five bugs in openPangu's sink attention and MTP layer. Needs vLLM, and no GPU."""

import inspect
import os
from types import SimpleNamespace as Stub
from unittest.mock import patch

os.environ.update(CUDA_VISIBLE_DEVICES="", TRITON_INTERPRET="1", VLLM_NO_USAGE_STATS="1")

import torch
from vllm.model_executor.layers.attention import static_sink_attention as sink
from vllm.model_executor.models import deepseek_mtp, openpangu, openpangu_mtp
from vllm.v1.attention.backends import flash_attn_diffkv
from vllm.v1.attention.backends.triton_attn import TritonAttentionBackend
from vllm.v1.core.block_pool import BlockPool
from vllm.v1.core.single_type_kv_cache_manager import SinkFullAttentionManager
from vllm.v1.kv_cache_interface import AttentionSpec, KVCacheGroup


class Builder:
    """In place of the backend's own builder, which plays no part."""

    def __init__(self, *args):
        pass


class Backend(TritonAttentionBackend):
    get_builder_cls = staticmethod(lambda: Builder)


def near_the_length_limit():
    config = Stub(
        model_config=Stub(max_model_len=16),
        scheduler_config=Stub(max_num_seqs=1),
        cache_config=Stub(block_size=16),
    )
    backend = sink.create_static_sink_attention_backend(Backend, sink_len=16)
    builder = backend.get_builder_cls()(None, [], config, "cpu")
    table = torch.zeros(1, 8, dtype=torch.int32)  # The runner pads its rows to 128 tokens.
    step = Stub(seq_lens=torch.tensor([5]), max_seq_len=5, num_reqs=1, block_table_tensor=table)
    try:
        builder.build(0, step)
    except RuntimeError as error:
        print("a request within sink_len of max_model_len raises:", error)


def sink_blocks():
    spec = AttentionSpec(block_size=16, num_kv_heads=1, head_size=8, dtype=torch.float32)
    group = KVCacheGroup.from_layers({"": SinkFullAttentionManager.layer_config(spec, sink_len=16)})
    pool = BlockPool(8, False, 16)
    SinkFullAttentionManager(
        group, block_pool=pool, enable_caching=False, kv_cache_group_id=0, scheduler_block_size=16
    )
    print("the sinks are in block 1; the first request gets", pool.get_new_blocks(1)[0].block_id)


def sink_layout():
    def show(key, value, kv_cache, *args):
        print("the kernel gets a cache of shape", tuple(kv_cache.shape))

    cache, kernel = torch.zeros(4, 2, 16, 48), "triton_reshape_and_cache_flash_diffkv"
    layer = Stub(block_size=16, sink_len=16, sink_key=None, sink_value=None, attn_type="decoder")
    layer.kv_cache_dtype = layer._k_scale = layer._v_scale = None
    with patch.object(flash_attn_diffkv, kernel, show):
        print("for tokens", end=" ")
        write = flash_attn_diffkv.FlashAttentionDiffKVImpl.do_kv_cache_update
        write(layer, layer, None, None, cache, None)
    on_cpu = patch("torch.accelerator.current_device_index", lambda: "cpu")
    with patch.object(sink, kernel, show), on_cpu:
        print("for sinks", end=" ")
        sink.StaticSinkAttention.populate_sink_kv(layer, cache)


def mentions(word, *definitions):
    found = {d.__name__: word in inspect.getsource(d) for d in definitions}
    print(f"{word} occurs in the source of:", found)


near_the_length_limit()
sink_blocks()
sink_layout()
layers = (deepseek_mtp.DeepSeekMultiTokenPredictorLayer, openpangu.OpenPanguDecoderLayer)
mentions("use_sequence_parallel_moe", *layers, openpangu_mtp.OpenPanguMultiTokenPredictorLayer)
mentions("post_weight_load", openpangu.OpenPanguModel, openpangu_mtp.OpenPanguMTP)
