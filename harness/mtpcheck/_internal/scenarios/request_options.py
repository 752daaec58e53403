"""What a `decoding` request can ask for besides its sampling parameters.

Most of these options work on text, or only matter if the model is about to produce certain tokens.
So a scenario does not spell out a banned phrase or a grammar. It gives the index in the output at
which the option takes effect, and the law derives the rest from the request's own output.
"""

from dataclasses import dataclass, fields
from typing import Literal

MOST_SAMPLES = 4


@dataclass(frozen=True)
class RequestOptions:
    """An option that is None is off. Unless a comment says otherwise, a number is an index."""

    #: The token that the model would produce here is banned everywhere.
    banned_word: int | None = None
    #: The three tokens that would end here are banned as a phrase.
    banned_phrase: int | None = None
    #: Only the earlier tokens and half of the others are allowed, and the token here is not.
    allowed_tokens: int | None = None
    #: A grammar allows the output up to here, and then a few other tokens before it ends. In a
    #: request that reasons, it starts when the reasoning has ended.
    grammar: int | None = None
    grammar_format: Literal["regex", "ebnf", "structural_tag"] = "regex"
    #: The request reasons, and the engine must close its reasoning here.
    thinking_budget: int | None = None
    #: The request reasons, and the token here is the marker that ends reasoning. An engine has only
    #: one such marker, so the first request of a scenario with this option decides which it is.
    reasoning_end: int | None = None
    #: The most tokens that may follow the reasoning.
    reply_limit: int | None = None
    #: A stop string spans three tokens, and ends in the middle of the token here.
    stop_string: int | None = None
    #: Whether the text keeps the stop string or the stop token.
    include_stop: bool = False
    #: The request ends once it has produced the same token this many times in a row.
    repetition_limit: int | None = None
    #: The output is streamed in pieces of at least this many tokens.
    stream: int | None = None
    #: How many top logprobs each token of the prompt gets.
    prompt_logprobs: int | None = None
    #: Whether the request asks for the logprobs of certain tokens, instead of the top ones.
    token_logprobs: bool = False
    #: How many outputs are sampled from the prompt. A greedy request has only one.
    samples: int = 1
    #: Whether the scripted drafts propose the first token that these options forbid.
    forbidden_draft: bool = False

    def __post_init__(self) -> None:
        numbers = [value for value in vars(self).values() if isinstance(value, int)]
        if min(numbers) < 0 or not 1 <= self.samples <= MOST_SAMPLES or self.stream == 0:
            raise ValueError("an option of a request is out of range")
        if self.repetition_limit in (0, 1):
            raise ValueError("repetition_limit must be at least 2")

    @property
    def reasons(self) -> bool:
        return self.thinking_budget is not None or self.reasoning_end is not None


OPTION_NAMES = tuple(field.name for field in fields(RequestOptions))
