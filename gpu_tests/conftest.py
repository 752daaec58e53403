"""These tests need a CUDA GPU. With TRITON_INTERPRET=1, those that can run on a CPU do."""

import os

import pytest
import torch

from mtpref.kernels._base import load_kernels

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"


@pytest.fixture(scope="session")
def device():
    pytest.importorskip("triton", reason="not run: triton is not installed")
    if INTERPRETED:
        return "cpu"
    if not torch.cuda.is_available():
        pytest.skip("not run: torch sees no CUDA GPU, and TRITON_INTERPRET is not 1")
    return "cuda"


@pytest.fixture(scope="session")
def gpu(device):
    if device != "cuda":
        pytest.skip("not run: this needs a real GPU, not Triton's interpreter")
    return device


@pytest.fixture(scope="session")
def kernels(device):
    return load_kernels("triton", device)


@pytest.fixture(params=["float32", "float16", "bfloat16"])
def dtype(request, device):
    if request.param == "bfloat16" and INTERPRETED:
        pytest.skip("not run: Triton's interpreter cannot multiply bfloat16")
    return request.param
