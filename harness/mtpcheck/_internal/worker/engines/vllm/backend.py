"""The backend that imports vLLM, from a wheel or a checkout, and makes each law's driver."""

from contextlib import suppress
from functools import cached_property
from importlib import import_module
from typing import Any

from mtpcheck._internal.scenarios.extra_models import RegisteredModel
from mtpcheck._internal.worker.engines import unloaded_weights
from mtpcheck._internal.worker.engines.generation import DecodingDriver
from mtpcheck._internal.worker.engines.model_choice import ModelChooser
from mtpcheck._internal.worker.engines.protocol import (
    Backend,
    BatchDriver,
    MetadataDriver,
    Options,
    Ranks,
    UnsupportedError,
)
from mtpcheck._internal.worker.engines.toy_sampling import SamplingDriver
from mtpcheck._internal.worker.engines.vllm import host, parallel, runners
from mtpcheck._internal.worker.engines.vllm.engine import (
    EngineFactory,
    default_runner,
    import_model_classes,
)

#: For each model runner, the files whose line coverage is reported.
_SPECULATIVE_CODE = {
    "v1": (
        "v1/spec_decode/eagle.py",
        "v1/spec_decode/llm_base_proposer.py",
        "v1/sample/rejection_sampler.py",
        "v1/worker/gpu_input_batch.py",
    ),
    "v2": (
        "v1/worker/gpu/spec_decode/speculator.py",
        "v1/worker/gpu/spec_decode/autoregressive/speculator.py",
        "v1/worker/gpu/spec_decode/target_dependent_ar/speculator.py",
        "v1/worker/gpu/spec_decode/mtp/speculator.py",
        "v1/worker/gpu/spec_decode/rejection_sampler*.py",
        "v1/worker/gpu/states.py",
    ),
}
#: A definition in each of those files, by which the file is found if it moves.
_SPECULATIVE_NAMES = {
    "v1": (
        "EagleProposer", "SpecDecodeBaseProposer", "sample_recovered_tokens", "CachedRequestState",
    ),
    "v2": (
        "DraftModelSpeculator", "AutoRegressiveSpeculator", "_update_draft_inputs_kernel",
        "MTPSpeculator", "get_max_chunk_logits", "_rejection_kernel", "RequestState",
    ),
}  # fmt: skip
#: Modules that vLLM imports only when it makes a model.
_MODEL_MODULES = ("vllm.compilation.backends",)
#: Modules that vLLM imports only when it starts a whole engine.
_ENGINE_MODULES = (
    "vllm.v1.engine.llm_engine",
    "vllm.v1.executor.uniproc_executor",
    "vllm.renderers.hf",
)
#: What the drivers replace, pad or retype on any device.
_STAND_INS = (
    "the API server and the engine's process: token ids go to an in-process engine",
    "the tokenizer: none, or for request options a made-up one, with grammars compiled at once",
    "the checkpoint's dtype and torch.compile: float32 and eager code by default",
    "max_model_len, unless a scenario sets it: the longest request and three steps of drafts",
    "the finish reason of an aborted request, for which vLLM sends no output: 'abort'",
    "the attention backend's request for a reordered batch (v1): set by the scenario",
    unloaded_weights.STAND_IN,
    "in batch, the scheduler and the end of a prefill: made-up schedules and sampled tokens",
    "in metadata, the model: one layer a group, on the plain backend if its own cannot be made",
    "in metadata, padding for CUDA graphs: set by the scenario",
    "in sampling, the networks: tables of logits; and stop tokens that min_tokens bars end nothing",
)
_ROOM_STAND_IN = "max_model_len, unless a scenario sets it or preempts: 32 tokens more than usual"
_MODEL_STAND_IN = "in batch, metadata and sampling, the tiny model and draft method: GLM and MTP"


class VllmBackend(Backend, ModelChooser):
    def __init__(self, options: Options) -> None:
        if options.device not in (None, "cpu", "cuda"):
            raise UnsupportedError(f"the vLLM adapter runs on cpu or cuda, not on {options.device}")
        self.device = options.device or "cpu"
        import_vllm = host.import_on_host if self.device == "cpu" else host.import_on_gpu
        self.version = import_vllm(options.scratch).__version__
        self.choose_model(options)

    def choose_model(self, options: Options) -> None:
        self._options = options
        for_the_device = host.STAND_INS if self.device == "cpu" else host.STAND_INS_ON_GPU
        self.stand_ins = (*for_the_device, *_STAND_INS)
        models = EngineFactory(options, "").models
        self.weights = models.weights
        if self.device == "cpu" and (options.model or options.tiny):
            self.stand_ins += host.STAND_INS_FOR_SPECIAL_LAYERS
        if not models.is_default:
            self.stand_ins += (_ROOM_STAND_IN,)
        if not (options.model or models.is_default):
            self.stand_ins += (_MODEL_STAND_IN,)
        self.stand_ins += parallel.stand_ins(options)
        present, wanted = runners.present(), options.engine_args.get("runner")
        if wanted is not None and wanted not in present:
            known = " and ".join(present) or "none that the adapter knows"
            raise UnsupportedError(f"runner={wanted} is no runner of this vLLM, which has {known}")
        #: `batch` and `metadata` need no weights, so they cover every runner unless one is named.
        self._runners = [wanted] if wanted else list(present)
        #: The runner for the laws that generate tokens.
        self._generating_runner = wanted or default_runner(options)
        in_use = dict.fromkeys([self._generating_runner, *self._runners])
        self.runner = ", and for batch and metadata ".join(present.get(n, n) for n in in_use)
        self.speculative_code = [glob for name in self._runners for glob in _SPECULATIVE_CODE[name]]
        self.speculative_names = [name for v in self._runners for name in _SPECULATIVE_NAMES[v]]

    def registered_models(self) -> list[RegisteredModel]:
        from mtpcheck._internal.worker.engines.vllm.tiny.registered import registered_models

        return registered_models(self._options.scratch)

    def preload(self, law: str) -> None:
        needs_whole_engine = law in ("decoding", "sampling")
        for module in (f"{__package__}.{law}", f"{__package__}.worker"):
            import_module(module)
        for runner in [self._generating_runner] if needs_whole_engine else self._runners:
            runners.runner_class(runner)
        for module in (*_MODEL_MODULES, *(_ENGINE_MODULES if needs_whole_engine else ())):
            with suppress(ImportError):  # Another release may not have it.
                import_module(module)
        import_model_classes(EngineFactory(self._options, self._generating_runner).config(1))

    def ranks(self) -> Ranks | None:
        return parallel.ranks_for(self._options)

    def batch(self) -> BatchDriver:
        from mtpcheck._internal.worker.engines.vllm.batch import batch_driver

        return batch_driver(self._standalone_runners())

    def metadata(self) -> MetadataDriver:
        from mtpcheck._internal.worker.engines.vllm.metadata import VllmMetadata

        return VllmMetadata(self._standalone_runners())

    def decoding(self) -> DecodingDriver:
        return self._decoding

    def sampling(self) -> SamplingDriver:
        from mtpcheck._internal.worker.engines.vllm.sampling import VllmSampling

        return VllmSampling(self._options, self._generating_runner)

    @cached_property
    def _decoding(self) -> DecodingDriver:
        from mtpcheck._internal.worker.engines.vllm import weight_loading
        from mtpcheck._internal.worker.engines.vllm.decoding import VllmDecoding

        weight_loading.watch()
        return VllmDecoding(EngineFactory(self._options, self._generating_runner))

    def _standalone_runners(self) -> list[Any]:
        from mtpcheck._internal.worker.engines.vllm.standalone_runner import StandaloneRunners

        return [StandaloneRunners(self._options, runner) for runner in self._runners]
