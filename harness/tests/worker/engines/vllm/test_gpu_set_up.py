"""What the adapter sets before vLLM starts on a GPU. Stubs take the place of vLLM and the GPU."""

import os
import sys
from types import ModuleType, SimpleNamespace

import pytest

from mtpcheck._internal.worker.engines.vllm import host


def test_tf32_is_off_before_vllm_is_imported(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", {"TRITON_F32_DEFAULT": "tf32"})
    gpu = SimpleNamespace(cuda=SimpleNamespace(is_available=lambda: True))
    monkeypatch.setitem(sys.modules, "torch", gpu)
    monkeypatch.setattr(host, "_import", lambda scratch: dict(os.environ))
    seen = host.import_on_gpu(tmp_path)
    assert (seen["TRITON_F32_DEFAULT"], seen["NVIDIA_TF32_OVERRIDE"]) == ("ieee", "0")


@pytest.mark.parametrize(
    ("length", "drafts", "runs"), [(4, 0, False), (24, 3, False), (32, 3, True)]
)
def test_the_warm_up_runs_only_if_its_requests_fit(monkeypatch, length, drafts, runs):
    warmed = []
    for name in ("vllm.v1.worker.gpu.warmup", "vllm.v1.worker.gpu_worker", "vllm"):
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
        sys.modules[name].warmup_kernels = warmed.append
    host.warm_up_only_if_it_fits.__wrapped__()
    config = SimpleNamespace(num_speculative_tokens=drafts)
    runner = SimpleNamespace(max_model_len=length, vllm_config=config)
    sys.modules["vllm.v1.worker.gpu_worker"].warmup_kernels(runner)
    assert warmed == ([runner] if runs else [])
