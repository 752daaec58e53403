"""The `decoding` law's driver, which starts a whole vLLM engine for each scenario.

The front end, scheduler, model runner, drafter and rejection sampler are all vLLM's own. This
module says what the engine can do and makes its config. `session` then runs it.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from vllm.config import CompilationConfig

from mtpcheck._internal.scenarios.capabilities import DecodingCapabilities
from mtpcheck._internal.scenarios.decoding import Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.scenarios.request_options import OPTION_NAMES
from mtpcheck._internal.worker.engines.generation import DecodingDriver, EngineSession
from mtpcheck._internal.worker.engines.vllm.draft_counts import counting_arguments
from mtpcheck._internal.worker.engines.vllm.engine import (
    EngineFactory,
    describe_error,
    refused_params,
    runner_of,
    sampling_params,
)
from mtpcheck._internal.worker.engines.vllm.kv_cache import ROOMY_ARGUMENTS, CacheGroups, KVCache
from mtpcheck._internal.worker.engines.vllm.options import (
    ENGINE_PARAMS,
    arguments_for,
    missing_options,
    speculation_for,
    switches_left_off,
    variants_of,
)
from mtpcheck._internal.worker.engines.vllm.session import VllmSession

#: The field of `Settings` that corresponds to each of these engine arguments.
_SETTINGS_FIELDS = {
    "async_scheduling": "async_scheduling",
    "enable_prefix_caching": "prefix_cache",
    "long_prefill_token_threshold": "chunk",
    "block_size": "block_size",
    "max_num_seqs": "max_seqs",
}
_ROOM_BEFORE_THE_LIMIT = 32
_MOST_STEPS_FOR_TWO_TOKENS = 8


class VllmDecoding(DecodingDriver):
    def __init__(self, factory: EngineFactory) -> None:
        self._engine_factory, user_arguments = factory, factory.arguments
        self._groups: dict[int, CacheGroups] = {}
        pinned = {
            field: user_arguments[name]
            for name, field in _SETTINGS_FIELDS.items()
            if name in user_arguments
        }
        drafts = user_arguments.get("speculative_config", {}).get("num_speculative_tokens")
        if drafts is not None:
            pinned["drafts"] = drafts
        config = factory.config(pinned.get("drafts", 1))
        model = config.model_config
        eos = getattr(model.hf_text_config, "eos_token_id", None)
        eos = () if eos is None else (eos,) if isinstance(eos, int) else tuple(eos)
        groups = [self._cache_groups(count) for count in (0, pinned.get("drafts", 1))]
        unsupported = {
            "draft_logprobs": "vLLM has none",
            "stop_sequences": "vLLM matches stops on text, so stop strings are played instead",
            "piecewise graphs": "they need torch.compile; whole steps of decoding are captured",
            "tensor parallelism": "it runs only with --engine-arg tensor_parallel_size=2",
            **refused_params(config),
            **switches_left_off(config),
        }
        if factory.runner == "v2":
            unsupported["reorder"] = "no switch; this runner sorts its requests in every step"
        missing = missing_options(config, eos)
        variants = variants_of(config, factory.runner, user_arguments)
        self.capabilities = DecodingCapabilities(
            vocab_size=model.get_vocab_size(),
            eos_token_ids=eos,
            tolerance=2e-4 if model.dtype == torch.float32 else 0.5,
            min_block_size=max(16, groups[-1].block_size),
            draft_method=factory.models.method,
            first_looked_up_draft=0 if factory.models.method.startswith("ngram") else None,
            drafts_from_other_requests=_keeps_responses(config.speculative_config),
            pinned=pinned,
            unsupported=unsupported,
            has_recurrent_state=bool(groups[-1].recurrent),
            options=tuple(name for name in OPTION_NAMES if name not in (*missing, "reply_limit")),
            missing_options=missing,
            variants=variants,
            engine_params=ENGINE_PARAMS,
            has_dummy_steps=True,
            trims_drafts=True,
            placeholders_use_draws=factory.runner == "v1",
            stable_logit_margins=True,
            lossy=factory.lossy,
            effort=0.3,
        )

    def start(self, settings: Settings, longest: int) -> EngineSession:
        config = self._config(settings, longest, self._cache_groups(settings.drafts))
        engine = self._engine_factory.start(config, log_stats=True)
        if settings.reorder and self._engine_factory.runner == "v1":
            # The metadata builders of FlashInfer and of MLA ask for this threshold.
            runner_of(engine).reorder_batch_threshold = 1 + settings.drafts
        eos = self.capabilities.eos_token_ids
        return VllmSession(engine, self._engine_factory.runner, eos, bool(settings.grammar_backend))

    def _cache_groups(self, drafts: int) -> CacheGroups:
        """Learn from an engine how the model's cache is divided. The default has one group."""
        factory = self._engine_factory
        if factory.models.is_default:
            return CacheGroups()
        if drafts not in self._groups:
            engine = factory.start(factory.config(drafts, **ROOMY_ARGUMENTS))
            self._groups[drafts] = KVCache(engine).groups()
            if factory.models.is_shrunk and not drafts:
                _check_generates(engine, factory.models.refusal)
        return self._groups[drafts]

    def _config(self, settings: Settings, longest: int, groups: CacheGroups) -> Any:
        """Make the engine's config, with KV blocks for requests of up to `longest` tokens."""
        drafts = settings.drafts
        # Async scheduling reserves room for two steps' drafts, and the drafter looks beyond them.
        most_tokens = longest + 3 * drafts + 1
        # Otherwise a bug at the model's length would end every scenario, and hide all others.
        if not (self._engine_factory.models.is_default or settings.preemption):
            most_tokens += _ROOM_BEFORE_THE_LIMIT
        length = settings.max_len or most_tokens
        token_budget = settings.max_seqs + 2 * settings.chunk if settings.chunk else 0
        if token_budget and settings.graph_padding:  # A step must hold the smallest graph.
            token_budget = max(token_budget, 1 + drafts)
        token_budget = token_budget or length * settings.max_seqs
        # vLLM refuses a chunk that is longer than the model's length.
        settings = replace(settings, chunk=min(settings.chunk, length))
        blocks = groups.blocks_for(settings, max(most_tokens, length))
        if groups.recurrent and settings.graph_padding:  # vLLM demands a block for each row.
            settings = replace(settings, max_seqs=min(settings.max_seqs, blocks))
        return self._engine_factory.config(
            drafts,
            speculation_for(settings),
            **arguments_for(settings, self._engine_factory.arguments),
            **{name: getattr(settings, field) for name, field in _SETTINGS_FIELDS.items()},
            **(_cuda_graph_arguments(settings, token_budget) if settings.graph_padding else {}),
            **counting_arguments(drafts),
            max_model_len=length,
            max_num_batched_tokens=token_budget,
            num_gpu_blocks_override=blocks,
        )


def _keeps_responses(speculative: Any) -> bool:
    """Say whether the drafter looks for suffixes in the responses to earlier requests."""
    if speculative is None or speculative.method != "suffix":
        return False
    limits = ("suffix_decoding_max_cached_requests", "suffix_decoding_corpus_tokens")
    return all(getattr(speculative, name, None) != 0 for name in limits)


def _check_generates(engine: Any, refusal: Callable[[str], Exception]) -> None:
    """Refuse a shrunk model that fails on the plainest request. Its config is the likely cause."""
    problem, outputs = "the tiny model does not generate even without speculation", list[Any]()
    try:
        params = sampling_params(Params(logprobs=0), max_tokens=2)
        engine.add_request("0", {"prompt_token_ids": [3, 4, 5]}, params)
        for _ in range(_MOST_STEPS_FOR_TWO_TOKENS):
            outputs += engine.step() if engine.has_unfinished_requests() else []
    except Exception as error:
        raise refusal(f"{problem}: {describe_error(error)}") from error
    if not outputs or not math.isfinite(outputs[-1].outputs[0].cumulative_logprob):
        raise refusal(f"{problem}: it gives no token with a finite logprob")


def _cuda_graph_arguments(settings: Settings, token_budget: int) -> dict[str, Any]:
    """Return the engine arguments that turn on CUDA graphs.

    Few batch sizes are captured, so that capturing is quick and most steps are padded. vLLM drops a
    size that exceeds the tokens of a step, and does not start if none is left.
    """
    fitting = max(token_budget // (1 + settings.drafts), 1)
    rows = sorted({min(4, settings.max_seqs, fitting), settings.max_seqs})
    sizes = {"cudagraph_capture_sizes": [count * (1 + settings.drafts) for count in rows]}
    if hasattr(CompilationConfig, option := "decode_cudagraph_capture_request_sizes"):
        sizes = {option: rows}
    graphs = {"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY", **sizes}
    return {"enforce_eager": False, "compilation_config": graphs}
