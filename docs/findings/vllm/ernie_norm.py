"""vLLM 0.35.0: ERNIE's drafter computes logits without the final norm. Needs vLLM, and no GPU."""

import os
from types import SimpleNamespace as Stub

os.environ.update(CUDA_VISIBLE_DEVICES="", TRITON_INTERPRET="1", VLLM_NO_USAGE_STATS="1")

import torch
from vllm.model_executor.models import ernie_mtp

# The MTP layer's parts pass their input on, and its block gives a state whose mean square is 100.
layer = Stub(
    mtp_emb_norm=lambda state: state,
    mtp_hidden_norm=lambda state: state,
    mtp_linear_proj=lambda state: state,
    mtp_block=lambda **inputs: (torch.full((1, 4), 4.0), torch.full((1, 4), 6.0)),
)
ones = torch.ones(1, 4)
state = ernie_mtp.ErnieMultiTokenPredictorLayer.forward(layer, ones, torch.tensor([1]), ones)
drafter = Stub(layers={"0": layer}, mtp_start_layer_idx=0, logits_processor=lambda head, x: x)
given = ernie_mtp.ErnieMultiTokenPredictor.compute_logits(drafter, state, lm_head=None)
print("the head's input has the mean square", given.square().mean().item(), "; a norm gives 1")
