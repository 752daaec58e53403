"""Collects what a client of vLLM receives for one output, whether it is streamed or not."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from mtpcheck._internal.results.outputs import Logprob, Output
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines.text_params import TextParams


@dataclass
class Client:
    params: Params
    #: The last of vLLM's `CompletionOutput`s.
    completion: Any = None
    _tokens: list[int] = field(default_factory=list)
    _logprobs: list[Any] = field(default_factory=list)
    _prompt_logprobs: list[Any] = field(default_factory=list)
    _text: str = ""

    def receive(self, request_output: Any, completion: Any) -> None:
        if not (isinstance(self.params, TextParams) and self.params.stream):
            self._tokens, self._logprobs, self._prompt_logprobs, self._text = [], [], [], ""
        self.completion = completion
        self._tokens += completion.token_ids
        self._logprobs += completion.logprobs or ()
        self._prompt_logprobs += request_output.prompt_logprobs or ()
        self._text += completion.text

    def output(self) -> Output:
        """Return what has arrived so far, without the counts of drafts."""
        params, completion = self.params, self.completion
        if completion is None:
            return Output([], None)
        entries = [] if params.logprobs is None else self._logprobs
        logprobs = [_logprob(entry, params.logprobs or 0) for entry in entries]
        output = Output(list(self._tokens), completion.finish_reason, logprobs)
        if not isinstance(params, TextParams):
            return output
        return replace(
            output,
            text=self._text,
            cumulative_logprob=completion.cumulative_logprob,
            prompt_logprobs=[
                _logprob(entry, params.prompt_logprobs or 0) for entry in self._prompt_logprobs[1:]
            ],
            token_logprobs=[
                [entry[token].logprob for token in params.logprob_tokens if token in entry]
                for entry in self._logprobs
            ],
        )


def _logprob(entry: Mapping[int, Any], top: int) -> Logprob:
    """Convert vLLM's logprobs for one position.

    vLLM lists the sampled token first, and only once even if that token is among the `top`.
    """
    token, sampled = next(iter(entry.items()))
    best = sorted(entry, key=lambda other: (entry[other].rank, other == token))[:top]
    top_logprobs = tuple(entry[other].logprob for other in best)
    return Logprob(token, sampled.logprob, sampled.rank, tuple(best), top_logprobs)
