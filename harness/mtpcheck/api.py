"""What a third engine needs to be checked: subclass `Backend`, and name it in an entry point.

    [project.entry-points."mtpcheck.backends"]
    my_engine = "my_adapter:MyBackend"      # the name is the engine's import package

The class is imported under the engine's interpreter, where mtpcheck need not be installed.

Later releases only add to this module: fields with defaults, methods that need no override, and
names for `Backend.supports`. So every record is built by keyword.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from mtpcheck._internal.worker.engines.protocol import UnsupportedError

__all__ = ["Backend", "Completion", "Options", "Request", "Round", "UnsupportedError"]


@dataclass(frozen=True, kw_only=True)
class Options:
    """What the user gave as `--model`, `--device` and `--engine-arg`."""

    model: str | None = None
    device: str = "cpu"
    engine_args: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Request:
    """A request for greedy decoding. The model's own end token does not stop it.

    A field after `logprobs` keeps its default unless `Backend.supports` names it.
    """

    prompt: Sequence[int]
    max_tokens: int
    #: How many of the likeliest tokens to report at each position; None for no logprobs.
    logprobs: int | None = None
    #: The output ends with the first of these that it has, which is part of it.
    stop_token_ids: Sequence[int] = ()
    stop_sequences: Sequence[Sequence[int]] = ()
    #: Within the first so many tokens, stop tokens are banned and stop sequences do not count.
    min_tokens: int = 0
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Round:
    """One pass of the target. It puts out the accepted drafts and one more token."""

    drafts: Sequence[int] = ()
    accepted: int = 0


@dataclass(frozen=True, kw_only=True)
class Completion:
    """What the engine gave for one request."""

    tokens: Sequence[int]
    finish_reason: Literal["stop", "length"]
    #: For each token, if asked for: its logprob and those of the likeliest tokens, by token.
    #: They are the model's own, before bias and penalties.
    logprobs: Sequence[Mapping[int, float]] = ()
    #: Every pass that gave a token, in order. Without speculation it may be left empty.
    rounds: Sequence[Round] = ()


class Backend(ABC):
    """One engine in one configuration. It does what it is asked, and judges nothing.

    An exception from the engine's package is a finding. `UnsupportedError`, or an exception
    from the backend's own code, makes the check `not-run`.
    """

    #: Prompts are drawn from below this. It must be set once the constructor has run.
    vocab_size: int
    version: str | None = None
    #: Logprobs of one token from two sound runs differ by less than this. Raise it for 16 bits.
    tolerance: float = 2e-4
    #: The optional fields of `Request` that `generate` obeys.
    supports: Collection[str] = ()
    #: Patterns, within the engine's package, for the files whose unreached lines are listed.
    speculative_code: Sequence[str] = ()

    @abstractmethod
    def __init__(self, options: Options) -> None:
        """Import the engine, and load or make a small model with a drafter."""

    @abstractmethod
    def generate(self, requests: Sequence[Request], drafts: int) -> Sequence[Completion]:
        """Serve the requests, together if the engine can, with up to `drafts` drafts a round.

        With 0, speculation is off. There is one completion for each request, in their order.
        """
