"""Each Triton kernel against its torch twin."""

import pytest
import torch

from mtpref.kernels._base import TORCH_KERNELS as TWINS
from mtpref.models._config import KVGroup
from mtpref_testkit.exact import assert_lossless
from mtpref_testkit.kernel_inputs import attention_inputs, ragged_inputs, verification_inputs

TOLERANCE = {"float32": 1e-5, "float16": 3e-3, "bfloat16": 3e-2}
GROUPS = {
    "full": KVGroup(),
    "window": KVGroup(window=7),
    "sinks": KVGroup(num_sinks=5),
    "sinks and a long window": KVGroup(window=520, num_sinks=8),
}
BATCHES = {
    "one token": ([(0, 1)], {}),
    "drafts": ([(9, 3), (70, 3), (1, 3)], {"block_size": 16, "dims": (128, 128)}),
    "ragged": ([(3, 2), (0, 37), (64, 1), (30, 9)], {"heads": (6, 2), "block_size": 3}),
    "odd sizes": ([(12, 9), (2, 5)], {"heads": (2, 2), "dims": (24, 8), "block_size": 1}),
    "split keys": ([(1100, 3), (2, 3), (255, 3)], {"heads": (4, 1), "block_size": 16}),
}


@pytest.mark.parametrize("group", GROUPS)
@pytest.mark.parametrize("batch", BATCHES)
def test_attention(kernels, device, dtype, group, batch):
    lengths, sizes = BATCHES[batch]
    metadata, *tensors = attention_inputs(
        lengths, GROUPS[group], dtype=getattr(torch, dtype), device=device, **sizes
    )
    got = kernels.plan_attention(metadata)(*tensors)
    expected = TWINS.plan_attention(metadata)(*(tensor.double() for tensor in tensors))
    assert got.dtype == tensors[0].dtype
    torch.testing.assert_close(got.double(), expected, rtol=0, atol=TOLERANCE[dtype])


def test_write_kv(kernels, device, dtype):
    like = {"device": device, "dtype": getattr(torch, dtype)}
    k, v = torch.randn(5, 3 * 24 + 3 * 8, **like).split([3 * 24, 3 * 8], dim=1)
    slots = torch.tensor([7, 0, 19, 3, 4], device=device)
    caches = []
    for write_kv in (kernels.write_kv, TWINS.write_kv):
        caches.append([torch.ones(20, 3, 24, **like), torch.ones(20, 3, 8, **like)])
        write_kv(k.view(5, 3, 24), v.view(5, 3, 8), *caches[-1], slots)
    torch.testing.assert_close(*caches, rtol=0, atol=0)


@pytest.mark.parametrize("k", [0, 1, 3, 8])
def test_verify_greedy(kernels, device, k):
    probs, _, drafts, num_drafts, *_ = verification_inputs(40, k, 50, device)
    got = kernels.verify_greedy(probs, drafts, num_drafts)
    assert got.tolist() == TWINS.verify_greedy(probs, drafts, num_drafts).tolist()
    assert {1, k + 1} <= set((got >= 0).sum(1).tolist())


@pytest.mark.parametrize(("k", "vocab"), [(0, 50), (1, 2), (3, 9000), (8, 50)])
def test_rejection_sample(kernels, device, k, vocab):
    inputs = verification_inputs(40, k, vocab, device)
    got = kernels.rejection_sample(*inputs)
    assert got.tolist() == TWINS.rejection_sample(*inputs).tolist()
    assert {1, k + 1} <= set((got >= 0).sum(1).tolist())


def test_rejection_with_nothing_left_samples_from_the_target(kernels, device):
    p = torch.tensor([[[0.0, 0.0, 1.0]] * 2], device=device)
    draft, count = torch.tensor([[0]], device=device), torch.tensor([1], device=device)
    noise = torch.zeros(1, 2, dtype=torch.float64, device=device)
    for implementation in (kernels, TWINS):
        tokens = implementation.rejection_sample(p, p[:, :1], draft, count, noise, noise)
        assert tokens.tolist() == [[2, -1]]


def test_rejection_sampling_is_exactly_lossless(kernels, gpu):
    assert_lossless(kernels, gpu)


@pytest.mark.parametrize(("shape", "kind"), [((), torch.int64), ((70,), torch.float32)])
def test_gather_ragged(kernels, device, shape, kind):
    inputs = ragged_inputs([2, 0, 9, 1, 0], [3, 0, 4, 2, 1], shape, kind, device)
    assert kernels.gather_ragged(*inputs).tolist() == TWINS.gather_ragged(*inputs).tolist()
