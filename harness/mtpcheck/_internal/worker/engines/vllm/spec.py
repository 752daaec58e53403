"""vLLM's names and installation."""

from mtpcheck._internal.scenarios.extra_models import ExtraModel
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
#: The target that takes the most draft methods.
TARGET_OF_METHODS = "LlamaForCausalLM"
#: The draft methods other than MTP that run with no drafter of the user's.
TINY_METHODS = ("draft_model", "eagle", "eagle3", "ngram", "ngram_gpu", "suffix")
#: `nightly` and `--since` add to these from vLLM's own registry.
_EXTRA_MODELS = (
    ExtraModel("tiny:PanguProMoEV2ForCausalLM", in_ci=True),  # attention with sinks
    ExtraModel("tiny:Qwen3NextForCausalLM", in_ci=True),  # hybrid, with recurrent state
    ExtraModel("tiny:DeepseekV3ForCausalLM", in_ci=True),  # latent attention
    ExtraModel("tiny:DeepseekV3ForCausalLM", {"mtp_layers": 3}),
    ExtraModel(args={"tensor_parallel_size": 2}),
    *(ExtraModel(f"tiny:{TARGET_OF_METHODS}", {"method": method}) for method in TINY_METHODS),
)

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
    extra_models=_EXTRA_MODELS,
    drafter_arguments=("method", "model", "mtp_layers"),
    gpu=True,
    forks=True,
    environment_prefixes=("VLLM_", "TRITON_"),
)
