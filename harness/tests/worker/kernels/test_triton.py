"""The interpreter of Triton kernels computes a wide block's first lanes, and more if it must."""

import pytest
import torch

tl = pytest.importorskip("triton.language", reason="not run: triton is not installed")


def every_eighth(out, WIDTH: tl.constexpr):
    at = tl.arange(0, WIDTH)
    tl.store(out + at, 1, mask=(at % 64) < 8)


def test_a_mask_that_comes_again_further_on_is_not_cut():
    from mtpcheck._internal.worker.kernels.triton.launch import Kernel

    out = torch.zeros(1024, dtype=torch.int32)
    Kernel(every_eighth).launch((out,), {"WIDTH": 1024}, (1,))
    assert out.tolist() == [int(at % 64 < 8) for at in range(1024)]
