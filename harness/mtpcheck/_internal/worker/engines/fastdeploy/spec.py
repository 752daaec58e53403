"""FastDeploy's names and installation."""

from mtpcheck._internal.scenarios.extra_models import ExtraModel
from mtpcheck._internal.worker.engines.spec import EngineSpec, FromGit

_PADDLE = "3.3.1"
# What FastDeploy's Python code imports on a CPU. FastDeploy itself is not on PyPI.
_REQUIREMENTS = (
    f"paddlepaddle=={_PADDLE}",
    "paddleformers==1.2.0",
    "aiohttp",
    "crcmod",
    "decord; sys_platform == 'linux' and platform_machine == 'x86_64'",  # its only wheel for 3.10+
    "fastapi",
    "moviepy",
    "msgspec",
    "nvidia-ml-py",
    "openai",
    "opentelemetry-api",
    "opentelemetry-sdk",
    "partial-json-parser",
    "pip",
    "prometheus-client",
    "pyzmq",
    "redis",
    "setuptools",
    "uvicorn",
)

_EXTRA_MODELS = (
    ExtraModel("tiny:Ernie4_5_MoeForCausalLM", in_ci=True),
    ExtraModel(args={"method": "ngram"}, effort=0.9, in_ci=True),
    ExtraModel(args={"method": "hybrid"}),
)

FASTDEPLOY = EngineSpec(
    name="fastdeploy",
    title="FastDeploy",
    package="fastdeploy",
    backend=f"{__package__}.backend:FastDeployBackend",
    server_dialect=f"{__package__}.dialect:FastDeployDialect",
    installation=FromGit(
        folders=("fastdeploy", "custom_ops"),
        requirements=_REQUIREMENTS,
        gpu_requirement=f"paddlepaddle-gpu=={_PADDLE}",
    ),
    repository="https://github.com/PaddlePaddle/FastDeploy",
    kernel_folders=("custom_ops/gpu_ops",),
    needs_checkpoint=True,
    extra_models=_EXTRA_MODELS,
    gpu=True,
    framework="paddle",
    gpu_head_size=128,  # Its attention takes 64 or 128, and several rotary kernels only 128.
    forks=True,
    environment_prefixes=("FD_", "FLAGS_", "ENABLE_V1_", "SPECULATE_"),
)
