"""Translates a request's options and a scenario's variants into vLLM's arguments.

A request with options goes through vLLM's own tokenizer, input processor, grammar backend and
detokenizer. They read the made-up tokenizer of `Vocabulary`, whatever the model is.
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields
from importlib.util import find_spec
from pathlib import Path
from typing import Any, get_args

from vllm.sampling_params import RequestOutputKind, SamplingParams

from mtpcheck._internal.scenarios.decoding import Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.scenarios.request_options import OPTION_NAMES
from mtpcheck._internal.worker.engines.definitions import find
from mtpcheck._internal.worker.engines.protocol import UnsupportedError
from mtpcheck._internal.worker.engines.text_params import TextParams, TextSettings
from mtpcheck._internal.worker.engines.vllm.engine import sampling_params
from mtpcheck._internal.worker.engines.vocabulary import REASONING_START

#: The fields of vLLM's `SamplingParams` that a caller can set.
ENGINE_PARAMS = tuple(name for name in SamplingParams.__struct_fields__ if not name.startswith("_"))
#: The field of `SamplingParams` that an option needs, unless every release has it.
_FIELD_OF_OPTION = {
    "grammar": "structured_outputs",
    "grammar_format": "structured_outputs",
    "thinking_budget": "thinking_token_budget",
    "repetition_limit": "repetition_detection",
    "token_logprobs": "logprob_token_ids",
}
#: vLLM finds the end of reasoning among drafts in one way for the first, and in another for the
#: second. Both use the markers of `Vocabulary`.
_PARSER, _OTHER_PARSER = "qwen3", "deepseek_r1"
#: The only way to verify, besides the default, that keeps the target's distribution.
_BLOCK_VERIFIER = "block"
#: The module that each further backend of grammars needs. Each takes drafts back in its own way.
_GRAMMAR_BACKENDS = {"guidance": "llguidance", "outlines": "outlines_core"}
#: Its entries are the smallest batch, the largest batch, and their number of drafts.
DRAFTS_BY_BATCH_SIZE = "num_speculative_tokens_per_batch_size"


def missing_options(config: Any, eos: tuple[int, ...]) -> dict[str, str]:
    """Return the options that this release or this model cannot take, each with the reason."""
    multimodal = config.model_config.multimodal_config
    if multimodal and not getattr(multimodal, "language_model_only", False):
        reason = "a multimodal model needs its own tokenizer; set language_model_only=true"
        return dict.fromkeys(OPTION_NAMES, reason)
    missing = {
        option: f"this vLLM has no {field}"
        for option, field in _FIELD_OF_OPTION.items()
        if field not in ENGINE_PARAMS
    }
    if not any(token < config.model_config.get_vocab_size() for token in eos):
        reason = "a grammar ends with an end-of-sequence token, and the model has none"
        missing |= dict.fromkeys(("grammar", "grammar_format"), reason)
    return missing


def _has_block_verifier() -> bool:
    with suppress(UnsupportedError):
        return _BLOCK_VERIFIER in get_args(find("vllm.config.speculative", "RejectionSampleMethod"))
    return False


def variable_fields(config: Any, runner: str, arguments: Mapping[str, Any]) -> set[str]:
    """Name the fields of `speculative_config` that this release has, and the user has not set."""
    if config.speculative_config is None:
        return set()
    names = {field.name for field in fields(config.speculative_config)}
    names -= {*arguments, *arguments.get("speculative_config", {})}
    if runner == "v1":  # It accepts these, but ignores them.
        names -= {"rejection_sample_method", DRAFTS_BY_BATCH_SIZE}
    if not _has_block_verifier():
        names.discard("rejection_sample_method")
    return names


def switches_left_off(config: Any) -> dict[str, str]:
    """Return the switches of `speculative_config` that are off in every scenario, and why."""
    speculative = config.speculative_config
    switches = [f.name for f in fields(speculative) if f.default is False] if speculative else []
    reason = "no scenario turns it on; set it in --engine-arg speculative_config=JSON"
    return {name: reason for name in switches if not getattr(speculative, name)}


def variants_of(config: Any, runner: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the variants that this release has, and that the user's `arguments` leave open."""
    variants: dict[str, Any] = {}
    if "logprobs_mode" not in arguments:
        variants["processed_logprobs"] = (True,)
    if "reasoning_parser" not in arguments:
        variants["reasoning_parser"] = (_OTHER_PARSER,)
    if "structured_outputs_config" not in arguments and "structured_outputs" in ENGINE_PARAMS:
        installed = tuple(name for name, module in _GRAMMAR_BACKENDS.items() if find_spec(module))
        variants["grammar_backend"] = installed
    speculative = config.speculative_config
    if speculative is None:
        return variants
    variable = variable_fields(config, runner, arguments)
    has_logits = speculative.draft_model_config is not speculative.target_model_config
    if "draft_sample_method" in variable and has_logits:
        variants["sampled_drafts"] = (True,)
    if DRAFTS_BY_BATCH_SIZE in variable and has_logits:
        variants["drafts_by_batch_size"] = (True,)
    if "rejection_sample_method" in variable:
        variants["verifier"] = (_BLOCK_VERIFIER,)
    return variants


def speculation_for(settings: Settings) -> dict[str, Any]:
    """Return the entries of `speculative_config` for a scenario's way to draft and to verify."""
    speculation: dict[str, Any] = {}
    if settings.verifier:
        speculation["rejection_sample_method"] = settings.verifier
    if settings.drafts_by_batch_size:
        most = max(settings.max_seqs, 4)
        speculation[DRAFTS_BY_BATCH_SIZE] = [(1, 2, settings.drafts), (3, 3, 1), (4, most, 0)]
    if settings.sampled_drafts:
        speculation["draft_sample_method"] = "probabilistic"
    return speculation


def arguments_for(settings: Settings, user: Mapping[str, Any]) -> dict[str, Any]:
    """Return the engine arguments for a scenario's tokenizer and its kind of logprobs."""
    arguments: dict[str, Any] = {}
    if settings.processed_logprobs:
        arguments["logprobs_mode"] = "processed_logprobs"
    if not isinstance(settings, TextSettings):
        return arguments
    # The host puts vLLM's cache into the run's scratch folder.
    vocabulary, scratch = settings.vocabulary, Path(os.environ["VLLM_CACHE_ROOT"])
    arguments["tokenizer"], arguments["tokenizer_mode"] = vocabulary.write(scratch), "hf"
    arguments["skip_tokenizer_init"] = False
    if settings.grammar_backend:
        structured = find("vllm.config.structured_outputs", "StructuredOutputsConfig")
        arguments["structured_outputs_config"] = structured(backend=settings.grammar_backend)
    if settings.reasoning:
        parser = settings.reasoning_parser or user.get("reasoning_parser", _PARSER)
        arguments["reasoning_parser"] = parser
        if "thinking_token_budget" in ENGINE_PARAMS:
            arguments["reasoning_config"] = find("vllm.config.reasoning", "ReasoningConfig")(
                reasoning_start_str=REASONING_START,
                reasoning_end_str=vocabulary.spell(vocabulary.closing),
            )
    return arguments


def request_params(params: Params, max_tokens: int, eos: tuple[int, ...]) -> Any:
    """Convert a law's parameters, with their options if they have any, to `SamplingParams`."""
    options = _option_fields(params) if isinstance(params, TextParams) else {}
    return sampling_params(params, max_tokens, eos, **options)


def fields_set(vllm_params: Any) -> set[str]:
    """Name the fields that differ from their defaults."""
    default = SamplingParams()
    return {name for name in ENGINE_PARAMS if getattr(vllm_params, name) != getattr(default, name)}


def _option_fields(params: TextParams) -> dict[str, Any]:
    """Return the fields that the options set. A release may lack those that they leave alone."""
    values: dict[str, Any] = {
        "detokenize": True,
        "n": params.samples,
        "stop": list(params.stop_strings),
        "include_stop_str_in_output": params.include_stop,
        "bad_words": list(map(params.vocabulary.spell, params.banned)),
        "allowed_token_ids": list(params.allowed) or None,
        "prompt_logprobs": params.prompt_logprobs,
    }
    if params.stream:
        values["output_kind"] = RequestOutputKind.DELTA
        if "stream_interval" in ENGINE_PARAMS:
            values["stream_interval"] = params.stream
    if params.thinking_budget is not None:
        values["thinking_token_budget"] = params.thinking_budget
    if params.logprob_tokens:
        values["logprob_token_ids"] = list(params.logprob_tokens)
    if params.repetition_limit:
        detection = find("vllm.sampling_params", "RepetitionDetectionParams")
        values["repetition_detection"] = detection(1, 1, params.repetition_limit)
    if params.grammar:
        structured = find("vllm.sampling_params", "StructuredOutputsParams")
        values["structured_outputs"] = structured(**_grammar_field(params))
    return values


def _grammar_field(params: TextParams) -> dict[str, str]:
    words = list(map(params.vocabulary.pattern_of, params.grammar))
    if params.grammar_format == "ebnf":
        return {"grammar": f"root ::= {' '.join(words).replace('][', '] [')}"}
    if params.grammar_format == "structural_tag":
        tag = {"type": "structural_tag", "format": {"type": "regex", "pattern": "".join(words)}}
        return {"structural_tag": json.dumps(tag)}
    return {"regex": "".join(words)}
