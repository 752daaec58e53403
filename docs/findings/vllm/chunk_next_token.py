"""vLLM 0.29.0, older runner: after a chunk of a prompt, the drafter is given the prompt's last
token in place of its next one. Needs vLLM, and no GPU."""

import os
from types import SimpleNamespace

os.environ.update(CUDA_VISIBLE_DEVICES="", TRITON_INTERPRET="1", VLLM_NO_USAGE_STATS="1")

import torch
from vllm.utils import torch_utils

torch_utils.PIN_MEMORY = False  # pinning needs a GPU

from vllm import SamplingParams  # noqa: E402
from vllm.v1.spec_decode.eagle import EagleProposer  # noqa: E402
from vllm.v1.utils import CpuGpuBuffer  # noqa: E402
from vllm.v1.worker.gpu_input_batch import CachedRequestState, InputBatch  # noqa: E402

CPU, PROMPT, CHUNK = torch.device("cpu"), [10, 11, 12, 13, 14, 15, 16, 17], 4
request = CachedRequestState("A", PROMPT, [], SamplingParams(), None, ([1],), 0, [])
batch = InputBatch(1, 16, 16, CPU, 32, [16], [16], [1])
batch.add_request(request)
buffer = CpuGpuBuffer(1, dtype=torch.int32, device=CPU, pin_memory=False)

# The step ran tokens 10 to 13. The runner discards what was sampled, as the prompt is not whole.
next_tokens, _ = EagleProposer.prepare_next_token_ids_padded(
    SimpleNamespace(backup_next_token_ids=buffer),
    sampled_token_ids=torch.tensor([[3]], dtype=torch.int32),
    requests={"A": request},
    gpu_input_batch=batch,
    discard_request_mask=torch.tensor([True]),
)
print(f"after {PROMPT[:CHUNK]} comes {PROMPT[CHUNK]}; the drafter gets {next_tokens.item()}")
