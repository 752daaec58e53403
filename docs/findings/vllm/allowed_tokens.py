"""vLLM 0.29.0, older runner: masks of allowed tokens go to the wrong request. Needs no GPU."""

import os

os.environ.update(CUDA_VISIBLE_DEVICES="", TRITON_INTERPRET="1", VLLM_NO_USAGE_STATS="1")

import torch
from vllm.utils import torch_utils

torch_utils.PIN_MEMORY = False  # pinning needs a GPU

from vllm import SamplingParams  # noqa: E402
from vllm.v1.worker.gpu_input_batch import CachedRequestState, InputBatch  # noqa: E402


def add(batch, name, allowed):
    params = SamplingParams(allowed_token_ids=allowed)
    batch.add_request(CachedRequestState(name, [1], [], params, None, ([1],), 0, []))


def two_requests():
    batch = InputBatch(2, 16, 16, torch.device("cpu"), 4, [16], [16], [1])
    add(batch, "A", [1])
    add(batch, "B", [2])
    return batch


def allowed(batch):
    masks = batch.allowed_token_ids_mask_cpu_tensor
    return {
        name: (~masks[row]).nonzero().flatten().tolist()
        for name, row in batch.req_id_to_index.items()
    }


batch = two_requests()
batch.swap_states(0, 1)
print("A allows [1] and B [2]; after a swap:", allowed(batch))

batch = two_requests()
batch.remove_request("A")
batch.condense()
add(batch, "C", None)
print("C allows every token; in the row that B left:", allowed(batch))
