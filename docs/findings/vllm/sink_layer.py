"""vLLM 0.29.0: the static-sink layer runs a base constructor again, which empties its buffers.
Needs vLLM, and no GPU."""

import os

os.environ.update(CUDA_VISIBLE_DEVICES="", TRITON_INTERPRET="1", VLLM_NO_USAGE_STATS="1")

from vllm.config import DeviceConfig, VllmConfig, set_current_vllm_config
from vllm.model_executor.layers.attention import Attention
from vllm.model_executor.layers.attention.static_sink_attention import StaticSinkAttention
from vllm.v1.attention.backends.triton_attn import TritonAttentionBackend

with set_current_vllm_config(VllmConfig(device_config=DeviceConfig("cpu"))):
    plain = Attention(2, 32, 1.0, attn_backend=TritonAttentionBackend, prefix="layers.0")
    sink = StaticSinkAttention(2, 32, 1.0, 16, TritonAttentionBackend, prefix="layers.1")
print("a plain layer has the buffers", [name for name, _ in plain.named_buffers()])
print("the sink layer has", [name for name, _ in sink.named_buffers()])
