"""vLLM's names and installation."""

from mtpcheck._internal.worker.engines.spec import EngineSpec, FromWheel

VLLM = EngineSpec(
    name="vllm",
    title="vLLM",
    package="vllm",
    backend=f"{__package__}.backend:VllmBackend",
    server_dialect=f"{__package__}.dialect:VllmDialect",
    installation=FromWheel(distribution="vllm", example_release="0.29.0"),
    repository="https://github.com/vllm-project/vllm",
    needs_checkpoint=True,
    shrinks_models=True,
    gpu=True,
    forks=True,
    environment_prefixes=("VLLM_", "TRITON_"),
)
