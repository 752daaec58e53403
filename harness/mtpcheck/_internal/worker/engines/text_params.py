"""The form in which a driver gets a request that has `RequestOptions`.

The law has by then turned each option's index into tokens or text. These records extend `Params`
and `Settings`, so they go wherever those do. They exist only in the worker, and are never stored.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from mtpcheck._internal.scenarios.decoding import Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines.vocabulary import Vocabulary


@dataclass(frozen=True, kw_only=True)
class TextParams(Params):
    """The parameters of a request that goes through the engine's tokenizer."""

    vocabulary: Vocabulary
    #: No output may contain one of these sequences of tokens.
    banned: tuple[tuple[int, ...], ...] = ()
    #: If there are any, the only tokens that the output may have.
    allowed: tuple[int, ...] = ()
    #: For each token that a grammar requires, its `Vocabulary.half_of`. Then the output must end.
    grammar: tuple[int, ...] = ()
    grammar_format: str = "regex"
    #: Whether the prompt ends with the marker that starts reasoning.
    reasons: bool = False
    #: After this many tokens of reasoning, the engine must force `Vocabulary.closing`.
    thinking_budget: int | None = None
    reply_limit: int | None = None
    stop_strings: tuple[str, ...] = ()
    include_stop: bool = False
    repetition_limit: int | None = None
    stream: int | None = None
    prompt_logprobs: int | None = None
    #: The tokens whose logprobs are reported at every position.
    logprob_tokens: tuple[int, ...] = ()
    #: The law treats each of several samples as a request, and adds them in order. The engine gets
    #: one request, with the seed of sample 0. The seed of each further sample is one higher.
    samples: int = 1
    sample_index: int = 0


@dataclass(frozen=True, kw_only=True)
class TextSettings(Settings):
    """The settings of an engine that has a tokenizer."""

    vocabulary: Vocabulary
    #: Whether any request reasons, so that the engine must know the markers of reasoning.
    reasoning: bool


def settings_for(settings: Settings, requests: Iterable[Params]) -> Settings:
    """Give the engine a tokenizer if one of these requests needs it."""
    with_text = [params for params in requests if isinstance(params, TextParams)]
    if not with_text:
        return settings
    reasoning = any(params.reasons for params in with_text)
    return TextSettings(**vars(settings), vocabulary=with_text[0].vocabulary, reasoning=reasoning)


def is_constrained(params: Params) -> bool:
    """Say whether the engine must mask or force some of the request's tokens."""
    if not isinstance(params, TextParams):
        return False
    limits = (params.thinking_budget, params.reply_limit)
    return bool(params.banned or params.allowed or params.grammar) or limits != (None, None)


def has_grammar(params: Params) -> bool:
    return isinstance(params, TextParams) and bool(params.grammar)
