"""Starts vLLM's engine in this process, so that its scheduler and model runner can be observed."""

import gc
import os
import sys
import traceback
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar
from unittest.mock import patch

from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines import tiny_config
from mtpcheck._internal.worker.engines.definitions import package_folder, replace_everywhere
from mtpcheck._internal.worker.engines.protocol import Options, UnsupportedError
from mtpcheck._internal.worker.engines.reflection import call_with
from mtpcheck._internal.worker.engines.vllm import parallel, runners
from mtpcheck._internal.worker.engines.vllm.host import (
    gpu_errors_as_unsupported,
    warm_up_only_if_it_fits,
)

if TYPE_CHECKING:
    from mtpcheck._internal.worker.engines.vllm.models import Models

#: The values of `rejection_sample_method` that keep the target's distribution.
_LOSSLESS = (None, "standard", "block")
#: The engine arguments that are short for the same keys of `speculative_config`.
_SHORT_FOR = {"num_speculative_tokens", "method"}


class EngineFactory:
    """Makes configs and starts engines. Starting an engine ends the previous one."""

    _current: ClassVar[Any] = None
    #: Factories with the same options share their models, as shrinking a config takes time.
    _models: ClassVar[dict[str, "Models"]] = {}
    #: How many modules had been imported at the last `gc.freeze`.
    _frozen_module_count: ClassVar[int] = 0

    def __init__(self, options: Options, runner: str) -> None:
        self.runner, self.on_host = runner, options.device != "cuda"
        # vLLM refuses to start unless its share of the GPU is free, and the tiny model needs none.
        self._memory_arguments = {} if options.model else {"gpu_memory_utilization": 0.2}
        #: What the user passes to `EngineArgs`.
        self.arguments = parallel.arguments_of_this_process(options.engine_args)
        self.arguments.pop("runner", None)
        speculative = self.arguments.get("speculative_config", {})
        if not isinstance(speculative, dict):
            raise UnsupportedError(f"speculative_config={speculative} is not a JSON object")
        short = {name: self.arguments.pop(name) for name in _SHORT_FOR & self.arguments.keys()}
        if short:
            self.arguments["speculative_config"] = speculative | short
        self._options, self._mtp_layers = options, self.arguments.pop("mtp_layers", None)
        self._options_key = repr(options)
        os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
        with suppress(UnsupportedError):  # A frozen engine would never be freed.
            replace_everywhere("vllm.utils.gc_utils", "freeze_gc_heap", lambda: None)

    @property
    def models(self) -> "Models":
        """The target and the drafter that generate tokens."""
        from mtpcheck._internal.worker.engines.vllm.models import Models

        if self._options_key not in self._models:
            speculative = self.arguments.get("speculative_config", {})
            self._models[self._options_key] = Models(self._options, speculative, self._mtp_layers)
        return self._models[self._options_key]

    @property
    def lossy(self) -> str | None:
        """The user's setting that gives up the target's distribution, if there is one."""
        method = self.arguments.get("speculative_config", {}).get("rejection_sample_method")
        return None if method in _LOSSLESS else f"rejection_sample_method={method}"

    def config(self, drafts: int, speculation: Mapping[str, Any] = {}, **fixed: Any) -> Any:
        """Make a `VllmConfig`. With no drafts, speculative decoding is off.

        `speculation` has defaults for the speculative config, which the user's arguments override.
        `fixed` has the arguments that a scenario needs, which override the user's. If it has a
        model of its own, that model drafts with its MTP layer.
        """
        from vllm.engine.arg_utils import EngineArgs

        if self.runner:
            runners.select(self.runner)
        arguments = {
            "skip_tokenizer_init": True,
            "generation_config": "vllm",
            "use_tqdm_on_load": False,
            "enforce_eager": True,
            "dtype": "float32",
            **self._memory_arguments,
            **({} if "model" in fixed else self.models.arguments(drafts)),
            **self.arguments,
            **fixed,
        }
        speculative = {**speculation, **arguments.pop("speculative_config", {})}
        if "model" in fixed:
            speculative = {**_without_drafter(speculative), "method": "mtp"}
        else:
            speculative = {**self.models.speculation(), **speculative}
        if drafts:
            arguments["speculative_config"] = speculative | {"num_speculative_tokens": drafts}
        try:
            return EngineArgs(**arguments).create_engine_config()
        except Exception as error:
            message = " ".join(str(error).split())[:400]
            raise self.models.refusal(f"vLLM does not take these arguments: {message}") from error

    def start(self, config: Any, log_stats: bool = False) -> Any:
        from vllm.v1.engine.llm_engine import LLMEngine

        executor = parallel.executor_class(config)
        self._end_current()
        if not self.on_host:
            warm_up_only_if_it_fits()
        try:
            # To measure a GPU's memory, vLLM collects garbage many times, at 0.3 s each.
            with patch("gc.collect", lambda *args: 0) if self.on_host else nullcontext():
                EngineFactory._current = LLMEngine(config, executor, log_stats=log_stats)
        except Exception as error:
            if not self.on_host:
                raise
            if any(f.name == "capture_model" for f in traceback.extract_tb(error.__traceback__)):
                with gpu_errors_as_unsupported():  # A capture runs the model as a step does.
                    raise
            # Setting up is where vLLM most often asks for a GPU, so a failure proves nothing.
            raise self.models.refusal(
                f"vLLM does not start on the CPU: {describe_error(error)}"
            ) from error
        if len(sys.modules) != EngineFactory._frozen_module_count:
            EngineFactory._frozen_module_count = len(sys.modules)
            gc.freeze()  # Otherwise every collection would scan all that was imported.
        return EngineFactory._current

    def _end_current(self) -> None:
        engine, EngineFactory._current = EngineFactory._current, None
        if engine and not self.on_host:
            engine.engine_core.shutdown()
        elif engine and (finalizer := getattr(engine.engine_core, "_finalizer", None)):
            # The finalizer would keep the engine alive, and destroy the process groups at exit.
            finalizer.detach()


def describe_error(error: BaseException) -> str:
    """Describe an error in one line, with the last line of vLLM's that it passed."""
    frames = traceback.extract_tb(error.__traceback__)
    package = package_folder("vllm")
    own = [frame for frame in frames if Path(frame.filename).is_relative_to(package)]
    place = f" ({Path(own[-1].filename).relative_to(package)}:{own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {' '.join(str(error).split()):.400}{place}"


def _without_drafter(speculative: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in speculative.items() if name not in ("method", "model")}


def import_model_classes(config: Any) -> None:
    """Import the classes of the target and of the drafter, without making either."""
    drafter = config.speculative_config and config.speculative_config.draft_model_config
    for model in filter(None, (config.model_config, drafter)):
        model.registry.resolve_model_cls(model.architectures, model_config=model)


def write_weightless_model(folder: Path, vocab_size: int, length: int) -> str:
    """Write a tiny model that has a config and no weights, and return its path.

    vLLM requires the model to have a layer of experts. The model has no end token, because
    `min_tokens` would ban that token.
    """
    sizes = {"vocab_size": vocab_size, "max_position_embeddings": length}
    return tiny_config.write_config(folder, **sizes, first_k_dense_replace=0, eos_token_id=None)


def default_runner(options: Options) -> str:
    """Return the runner that vLLM itself picks for this model with MTP."""
    if len(present := runners.present()) < 2:
        return next(iter(present), "v2")
    return runners.chosen_by(EngineFactory(options, "").config(1))


def runner_of(engine: Any) -> Any:
    return engine.model_executor.driver_worker.worker.model_runner


def sampling_params(
    params: Params,
    max_tokens: int,
    eos: tuple[int, ...] = (),
    *,
    detokenize: bool = False,
    **other_fields: Any,
) -> Any:
    """Convert a law's parameters to vLLM's `SamplingParams`, which also gets `other_fields`."""
    from vllm.sampling_params import SamplingParams

    if params.stop_sequences or params.draft_logprobs is not None:
        raise UnsupportedError("vLLM has no stop sequences of tokens, and no draft logprobs")
    vllm_params = SamplingParams(
        max_tokens=max_tokens,
        temperature=params.temperature,
        top_k=params.top_k,
        top_p=params.top_p,
        min_p=params.min_p,
        repetition_penalty=params.repetition_penalty,
        presence_penalty=params.presence_penalty,
        frequency_penalty=params.frequency_penalty,
        logit_bias={bias.token: bias.amount for bias in params.logit_bias} or None,
        seed=params.seed,
        min_tokens=params.min_tokens,
        ignore_eos=params.ignore_eos,
        stop_token_ids=list(params.stop_token_ids),
        logprobs=params.logprobs,
        detokenize=detokenize,
        **other_fields,
    )
    if eos:  # The engine does the same with the end tokens of a generation config.
        vllm_params.update_from_generation_config({"eos_token_id": list(eos)}, eos[0])
    return vllm_params


def refused_params(config: Any) -> dict[str, str]:
    """Return the sampling parameters that vLLM refuses with speculation, each with its message."""
    from vllm.sampling_params import SamplingParams

    refused = {}
    for name, value in {"min_p": 0.5, "logit_bias": {0: 1.0}}.items():
        try:
            call_with(
                SamplingParams(**{name: value}).verify,
                model_config=config.model_config,
                speculative_config=config.speculative_config,
                structured_outputs_config=config.structured_outputs_config,
                tokenizer=None,
            )
        except Exception as error:
            if isinstance(error, TypeError):
                raise
            refused[name] = f"vLLM says: {error}"
    return refused
