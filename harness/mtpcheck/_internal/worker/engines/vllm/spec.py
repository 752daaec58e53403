"""vLLM's names and installation."""

from mtpcheck._internal.worker.engines.spec import EngineSpec, FromWheel

#: The rows of docs/vllm-models.md that have a verdict.
_TINY_ARCHITECTURES = (
    "BailingMoeV2_5ForCausalLM", "BailingMoeV3ForCausalLM", "DeepseekV3ForCausalLM",
    "Ernie4_5_MoeForCausalLM", "Exaone4_5_ForConditionalGeneration", "ExaoneMoeForCausalLM",
    "Gemma4ForCausalLM", "Glm4MoeForCausalLM", "Glm4MoeLiteForCausalLM",
    "GlmOcrForConditionalGeneration", "HYV3ForCausalLM", "HYV4ForCausalLM",
    "InternS2MobiusForConditionalGeneration", "LlamaForCausalLM", "LongcatFlashForCausalLM",
    "MiMoForCausalLM", "MiMoV2FlashForCausalLM", "MiMoV2OmniForCausalLM", "NemotronHForCausalLM",
    "PanguProMoEV2ForCausalLM", "Qwen3_5ForConditionalGeneration",
    "Qwen3_5MoeForConditionalGeneration", "Qwen3NextForCausalLM", "Qwen4ExpForCausalLM",
    "Step3p5ForCausalLM",
)  # fmt: skip

VLLM = EngineSpec(
    name="vllm",
    title="vLLM",
    package="vllm",
    backend=f"{__package__}.backend:VllmBackend",
    server_dialect=f"{__package__}.dialect:VllmDialect",
    installation=FromWheel(distribution="vllm", example_release="0.29.0"),
    repository="https://github.com/vllm-project/vllm",
    needs_checkpoint=True,
    tiny_architectures=_TINY_ARCHITECTURES,
    gpu=True,
    forks=True,
    environment_prefixes=("VLLM_", "TRITON_"),
)
