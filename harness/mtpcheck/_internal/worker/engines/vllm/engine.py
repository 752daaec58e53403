"""Starts vLLM's engine in this process, so that its scheduler and its runner can be watched."""

import gc
import os
import sys
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, ClassVar
from unittest.mock import patch

from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines import tiny_config
from mtpcheck._internal.worker.engines.protocol import Options, UnsupportedError
from mtpcheck._internal.worker.engines.reflection import call_with
from mtpcheck._internal.worker.engines.vllm import runners

#: The values of `rejection_sample_method` that keep the target's distribution.
_LOSSLESS = (None, "standard", "block")


class Engines:
    """Makes one engine after another, each with nothing left of the last."""

    _last: ClassVar[Any] = None
    _modules: ClassVar[int] = 0

    def __init__(self, options: Options, runner: str) -> None:
        from vllm.v1.engine import core

        self.runner, self.on_host = runner, options.device != "cuda"
        self.model = options.checkpoint
        # vLLM refuses to start unless its share of the GPU is free, and the tiny model needs none.
        self._share = {} if options.model else {"gpu_memory_utilization": 0.2}
        #: What the user passes to `EngineArgs`.
        self.arguments = {k: v for k, v in options.engine_args.items() if k != "runner"}
        given = self.arguments.get("speculative_config", {})
        if not isinstance(given, dict):
            raise UnsupportedError(f"speculative_config={given} is not a JSON object")
        if (drafts := self.arguments.pop("num_speculative_tokens", None)) is not None:
            self.arguments["speculative_config"] = given | {"num_speculative_tokens": drafts}
        os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
        core.freeze_gc_heap = lambda: None  # a frozen engine would never be freed

    @property
    def lossy(self) -> str | None:
        """The user's setting that gives up the target's distribution, if there is one."""
        method = self.arguments.get("speculative_config", {}).get("rejection_sample_method")
        return None if method in _LOSSLESS else f"rejection_sample_method={method}"

    def config(self, drafts: int, speculation: Mapping[str, Any] = {}, **fixed: Any) -> Any:
        """`fixed` is what a scenario needs. It overrides the user's arguments."""
        from vllm.engine.arg_utils import EngineArgs

        if self.runner:
            runners.select(self.runner)
        arguments = {
            "model": self.model,
            "skip_tokenizer_init": True,
            "generation_config": "vllm",
            "use_tqdm_on_load": False,
            "enforce_eager": True,
            "dtype": "float32",
            **self._share,
            **self.arguments,
            **fixed,
        }
        speculative = {"method": "mtp", **speculation, **arguments.pop("speculative_config", {})}
        if drafts:
            arguments["speculative_config"] = speculative | {"num_speculative_tokens": drafts}
        try:
            return EngineArgs(**arguments).create_engine_config()
        except Exception as error:
            said = " ".join(str(error).split())[:400]
            raise UnsupportedError(f"vLLM does not take these arguments: {said}") from error

    def import_models(self) -> None:
        """Import the classes of the target and of the drafter, without making either."""
        config = self.config(1)
        for model in (config.model_config, config.speculative_config.draft_model_config):
            model.registry.resolve_model_cls(model.architectures, model_config=model)

    def start(self, config: Any) -> Any:
        from vllm.v1.engine.llm_engine import LLMEngine
        from vllm.v1.executor.uniproc_executor import UniProcExecutor

        if config.parallel_config.world_size_across_dp > 1:
            raise UnsupportedError("the adapter watches one runner, so it cannot run in parallel")
        self._end_last()
        try:
            # vLLM collects garbage again and again to measure a GPU's memory, at 0.3 s a time.
            with patch("gc.collect", lambda *args: 0) if self.on_host else nullcontext():
                Engines._last = LLMEngine(config, UniProcExecutor, log_stats=False)
        except Exception as error:
            if not self.on_host:
                raise
            # Setting up is where vLLM most often asks for a GPU, so a failure proves nothing.
            raise UnsupportedError(f"vLLM does not start on the CPU: {error!r:.400}") from error
        if len(sys.modules) != Engines._modules:
            Engines._modules = len(sys.modules)
            gc.freeze()  # all that was imported, which would slow every collection
        return Engines._last

    def _end_last(self) -> None:
        last, Engines._last = Engines._last, None
        if last and not self.on_host:
            last.engine_core.shutdown()
        elif last and (at_exit := getattr(last.engine_core, "_finalizer", None)):
            at_exit.detach()  # it would keep the engine alive, and then end the process groups


def weightless(folder: Path, vocab_size: int, length: int) -> str:
    """A tiny model that is only a config. vLLM wants a layer of experts in it, and would have
    min_tokens ban its end token."""
    sizes = {"vocab_size": vocab_size, "max_position_embeddings": length}
    return tiny_config.write_config(folder, **sizes, first_k_dense_replace=0, eos_token_id=None)


def default_runner(options: Options) -> str:
    """The runner that vLLM itself picks for this model with MTP."""
    if len(present := runners.present()) < 2:
        return present[0] if present else "v2"
    return runners.chosen_by(Engines(options, "").config(1))


def runner_of(engine: Any) -> Any:
    return engine.model_executor.driver_worker.worker.model_runner


def sampling_params(params: Params, max_tokens: int, eos: tuple[int, ...] = ()) -> Any:
    from vllm.sampling_params import SamplingParams

    if params.stop_sequences or params.draft_logprobs is not None:
        raise UnsupportedError("vLLM has no stop sequences of tokens, and no draft logprobs")
    chosen = SamplingParams(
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
        detokenize=False,
    )
    if eos:  # as the engine does with those of a generation config
        chosen.update_from_generation_config({"eos_token_id": list(eos)}, eos[0])
    return chosen


def refused_params(config: Any) -> dict[str, str]:
    """The sampling parameters that this release refuses under speculation, with its words."""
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
