"""The interface for checking an engine that mtpcheck has no built-in support for.

Subclass `Backend`, and register the subclass as an entry point:

    [project.entry-points."mtpcheck.backends"]
    my_engine = "my_adapter:MyBackend"      # the name is the engine's import package

mtpcheck imports the class in a worker process that runs the engine's own Python interpreter.
mtpcheck does not have to be installed for that interpreter.

Later releases only add to this module: fields with defaults, methods that need no override, and
names for `Backend.supports`. The dataclasses are keyword-only so that fields can be added safely.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from mtpcheck._internal.worker.engines.protocol import UnsupportedError

__all__ = ["Backend", "Completion", "Options", "Request", "Round", "UnsupportedError"]


@dataclass(frozen=True, kw_only=True)
class Options:
    """The values of the user's `--model`, `--device` and `--engine-arg` flags."""

    model: str | None = None
    device: str = "cpu"
    engine_args: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Request:
    """A request for greedy decoding. The engine must ignore the model's EOS token.

    The fields after `logprobs` are optional features. mtpcheck leaves each at its default unless
    `Backend.supports` names it.
    """

    prompt: Sequence[int]
    max_tokens: int
    #: How many of the likeliest tokens to report at each position; None for no logprobs.
    logprobs: int | None = None
    #: Generation ends at the first stop token or stop sequence, which stays in the output.
    stop_token_ids: Sequence[int] = ()
    stop_sequences: Sequence[Sequence[int]] = ()
    #: Until the output has this many tokens, stop tokens are banned and stop sequences are ignored.
    min_tokens: int = 0
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Round:
    """One forward pass of the target model, which yields the accepted drafts and one more token."""

    #: The draft tokens that this pass verified.
    drafts: Sequence[int] = ()
    #: How many of them it accepted.
    accepted: int = 0


@dataclass(frozen=True, kw_only=True)
class Completion:
    """The engine's output for one request."""

    tokens: Sequence[int]
    finish_reason: Literal["stop", "length"]
    #: If the request asked for logprobs, a {token id: logprob} mapping for each output token, with
    #: that token and the likeliest ones. These are raw logprobs, before logit bias and penalties.
    logprobs: Sequence[Mapping[int, float]] = ()
    #: Every pass that produced a token, in order. It may be left empty when speculation is off.
    rounds: Sequence[Round] = ()


class Backend(ABC):
    """An adapter that runs requests on one engine in one configuration.

    A backend only reports what the engine did; mtpcheck decides whether that is correct. An
    exception raised in the engine's package is reported as a finding. `UnsupportedError`, or an
    exception raised in the backend's own code, gives the check the verdict `not-run`.
    """

    #: Prompts are made of token ids below this number. It must be set when the constructor returns.
    vocab_size: int
    #: The version of the engine, which reports show.
    version: str | None = None
    #: A token's logprobs in two correct runs differ by less than this. Raise it for 16-bit models.
    tolerance: float = 2e-4
    #: The names of the optional fields of `Request` that `generate` implements.
    supports: Collection[str] = ()
    #: Glob patterns, relative to the engine's package, for the files that implement speculation.
    #: The report lists the lines of these files that no scenario reached.
    speculative_code: Sequence[str] = ()

    @abstractmethod
    def __init__(self, options: Options) -> None:
        """Import the engine, and load or make a small model with a drafter."""

    @abstractmethod
    def generate(self, requests: Sequence[Request], drafts: int) -> Sequence[Completion]:
        """Run the requests, batched if possible, with up to `drafts` draft tokens in each round.

        `drafts=0` turns speculation off. Return one completion for each request, in the same order.
        """
