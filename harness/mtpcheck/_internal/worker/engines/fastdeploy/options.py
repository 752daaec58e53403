"""Translates a request's options into FastDeploy's, and has its data processor make the text."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import lru_cache
from importlib import import_module
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from fastdeploy.engine.sampling_params import SamplingParams

from mtpcheck._internal.scenarios.decoding import Settings
from mtpcheck._internal.worker.engines.definitions import find
from mtpcheck._internal.worker.engines.fastdeploy import verifier
from mtpcheck._internal.worker.engines.fastdeploy.blame import Absent
from mtpcheck._internal.worker.engines.fastdeploy.config import WorkerArguments
from mtpcheck._internal.worker.engines.fastdeploy.launcher import worker_module
from mtpcheck._internal.worker.engines.text_params import TextParams, TextSettings
from mtpcheck._internal.worker.engines.vocabulary import Vocabulary

ENGINE_PARAMS = tuple(field.name for field in fields(SamplingParams))
#: The strategy that is lossless for greedy requests, besides the one that is for all.
GREEDY_VERIFIER = "greedy"
#: The worker's option for the tokens that close reasoning.
_CLOSING = "think_truncate_prompt_ids"
#: The worker's option for the tokens that may begin a reply, and the switch that enforces them.
_REPLY_TAGS, _MASKS_AFTER_REASONING = "reasoning_allowed_token_ids", "enf_gen_phase_tag"
_REASONING_OPTIONS = ("thinking_budget", "reasoning_end", "reply_limit")
_TRAINING_METRICS = "sklearn.metrics"
_NEVER_AVAILABLE = {
    "grammar": "FastDeploy switches guided decoding off when it speculates",
    "stop_string": "FastDeploy turns it into a stop sequence of tokens, and those are played",
    "samples": "the API server sends each sample as a request of its own",
    "prompt_logprobs": "they need FD_USE_GET_SAVE_OUTPUT_V1, whose socket the adapter lacks",
}


def options_of_checkout() -> tuple[tuple[str, ...], dict[str, str]]:
    """Return the options that scenarios can use, and the reasons why they cannot use others."""
    missing = dict(_NEVER_AVAILABLE)
    if _CLOSING not in Path(worker_module().__file__).read_text():
        missing |= dict.fromkeys(_REASONING_OPTIONS, f"this checkout's worker has no {_CLOSING}")
    for option, name in (
        ("banned_word", "bad_words_token_ids"),
        ("reply_limit", "response_max_tokens"),
    ):
        if name not in ENGINE_PARAMS:
            missing[option] = f"this checkout has no {name}"
    known = ("banned_word", *_REASONING_OPTIONS, "stream", "forbidden_draft")
    return tuple(option for option in known if option not in missing), missing


def with_greedy_verifier(arguments: WorkerArguments) -> WorkerArguments | None:
    """Return the same arguments with the other strategy, unless it cannot be chosen per engine."""
    is_chosen = verifier.OPTION in arguments.speculative_config
    has_option = hasattr(find("fastdeploy.config", "SpeculativeConfig")({}), verifier.OPTION)
    if not has_option or (is_chosen and not arguments.verifier.replaced_default):
        return None
    speculation = arguments.speculative_config | {verifier.OPTION: GREEDY_VERIFIER}
    engine_args = arguments.engine_args | {"speculative_config": speculation}
    return WorkerArguments(arguments.model, engine_args, arguments.on_gpu)


def reasoning_arguments(settings: Settings) -> dict[str, Any]:
    """Return the worker's options that the launcher would look up in the tokenizer."""
    if not (isinstance(settings, TextSettings) and settings.reasoning):
        return {}
    vocabulary = settings.vocabulary
    arguments = {"think_end_id": vocabulary.reasoning_end, _CLOSING: list(vocabulary.closing)}
    if vocabulary.reply_tag is None or not settings.drafts:
        return arguments  # Only the speculative sampler masks, so here the tag is forced instead.
    return arguments | {
        _CLOSING: list(vocabulary.closing[:-1]),
        "line_break_id": vocabulary.closing_word,
        _REPLY_TAGS: [vocabulary.reply_tag],
        "speculative_config": {_MASKS_AFTER_REASONING: True},
    }


def has_reply_tags() -> bool:
    """Say whether the checkout can mask the first token after reasoning, and takes its tags."""
    worker = Path(worker_module().__file__).read_text()
    can_mask = hasattr(find("fastdeploy.config", "SpeculativeConfig")({}), _MASKS_AFTER_REASONING)
    return can_mask and _REPLY_TAGS in worker and _CLOSING in worker


def apply_options(request: Any, params: TextParams) -> None:
    """Set a request's options, as the API server does. A banned phrase is a single token here."""
    sampling_params = request.sampling_params
    if params.banned:
        sampling_params.bad_words_token_ids = [token for (token,) in params.banned]
    request.enable_thinking = params.reasons
    request.reasoning_max_tokens = sampling_params.reasoning_max_tokens = params.thinking_budget
    if params.reply_limit is not None:
        sampling_params.response_max_tokens = params.reply_limit


def fields_set(sampling_params: Any) -> set[str]:
    """Name the fields that have neither their default, nor a value that has no effect."""
    neutral = {"presence_penalty": 0.0, "frequency_penalty": 0.0, "repetition_penalty": 1.0}
    defaults = {field.name: field.default for field in fields(sampling_params)} | neutral
    defaults["min_tokens"] = 0
    return {name for name, value in defaults.items() if getattr(sampling_params, name) != value}


class Detokenizer:
    """Makes one request's text with FastDeploy's data processor, as its API server does."""

    #: The processor keeps its state by request id, and serves the engines of many scenarios.
    _request_ids = count()

    def __init__(self, params: TextParams, end_token: int) -> None:
        vocabulary = replace(params.vocabulary, size=end_token + 1, eos_tokens=(end_token,))
        self._processor = _data_processor(vocabulary)
        self._request_id, self._streams = str(next(self._request_ids)), bool(params.stream)
        #: It stays None if this checkout's processor cannot be made.
        self.text = "" if self._processor else None

    def receive(self, result: Any) -> None:
        if self.text is None:
            return
        response = result.to_dict() | {"request_id": self._request_id}
        self._processor.process_response_dict(response, stream=self._streams)
        if self._streams or result.finished:
            self.text += response["outputs"].get("text") or ""


@lru_cache(maxsize=8)
def _data_processor(vocabulary: Vocabulary) -> Any:
    """Return the processor for this tokenizer. Without one, `stream` is not reached."""
    scratch = Path(os.environ["FD_LOG_DIR"])
    folder = vocabulary.write(scratch)
    try:
        with _without_training_metrics():
            module = import_module("fastdeploy.input.text_processor")
            return (getattr(module, "TextProcessor", None) or module.DataProcessor)(folder)
    except Exception:
        traceback.print_exc()
        return None


@contextmanager
def _without_training_metrics() -> Iterator[None]:
    """Spare PaddleFormers an import of scikit-learn, which takes as long as ten scenarios."""
    placeholder: Any = SimpleNamespace(accuracy_score=Absent("scikit-learn"))
    sys.modules.setdefault(_TRAINING_METRICS, placeholder)
    try:
        yield
    finally:
        if sys.modules[_TRAINING_METRICS] is placeholder:
            del sys.modules[_TRAINING_METRICS]
