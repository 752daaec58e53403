"""Turns a request's options into tokens and text, by looking at what it generates without them.

    no options --> reasoning --> banned and allowed tokens, grammar --> stop strings

Each stage is derived from the output of the stage before, so it takes effect where the option says.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.scenarios.request_options import RequestOptions
from mtpcheck._internal.worker.engines.text_params import TextParams
from mtpcheck._internal.worker.engines.vocabulary import Vocabulary

#: Returns the tokens that the request generates alone with these parameters.
Generate = Callable[[Params], list[int]]

_PHRASE_LENGTH = 3
#: Engines limit how many tokens a request may allow.
_ALLOWED_RANGE = 256
#: The halves of the words that a grammar ends with. No shift maps this pattern onto itself.
_GRAMMAR_TAIL = (0, 0, 1, 0)


def with_constraints(
    params: Params, options: RequestOptions, vocabulary: Vocabulary, generate: Generate
) -> TextParams:
    """Return the parameters with the options that decide which tokens the request generates."""
    text = TextParams(**vars(params), vocabulary=vocabulary, reasons=options.reasons)
    text = replace(text, thinking_budget=options.thinking_budget)
    tokens = generate(text)
    if options.reasons and not params.temperature:
        text = replace(text, reply_limit=options.reply_limit)
    banned = _banned(options, tokens)
    if options.thinking_budget is not None:  # The engine cannot both force a token and ban it.
        banned = [phrase for phrase in banned if phrase[-1] not in vocabulary.closing]
    text = replace(text, banned=tuple(banned))
    if (index := options.allowed_tokens) is not None and index < len(tokens):
        text = replace(text, allowed=_allowed(tokens, index, vocabulary))
    if options.grammar is not None:
        start = reply_start(tokens, text)
        grammar = _grammar(tokens[start:], max(options.grammar - start, 0), vocabulary)
        text = replace(text, grammar=grammar, ignore_eos=False)  # A grammar ends with that token.
    return text


def with_output_options(
    params: TextParams, options: RequestOptions, tokens: Sequence[int]
) -> TextParams:
    """Add the options that leave the request's `tokens` as they are, but may end it sooner."""
    params = replace(
        params,
        grammar_format=options.grammar_format,
        include_stop=options.include_stop,
        repetition_limit=options.repetition_limit,
        stream=options.stream,
        prompt_logprobs=options.prompt_logprobs,
    )
    if options.token_logprobs:
        params = replace(params, logprobs=None, logprob_tokens=tuple(dict.fromkeys(tokens[:3])))
    if (index := options.stop_string) is not None:
        # The string that comes later is listed first, and must not win in an accepted run.
        ends = [end for end in (index + 1, index) if end < len(tokens)]
        strings = (_string_ending_in(tokens[: end + 1], params.vocabulary) for end in ends)
        params = replace(params, stop_strings=tuple(filter(None, strings)))
    return params


def reply_start(tokens: Sequence[int], params: TextParams) -> int:
    """Return the index of the first token after the request's reasoning."""
    if not params.reasons:
        return 0
    end = params.vocabulary.reasoning_end
    return tokens.index(end) + 1 if end in tokens else len(tokens)


def _banned(options: RequestOptions, tokens: Sequence[int]) -> list[tuple[int, ...]]:
    banned: list[tuple[int, ...]] = []
    if (index := options.banned_word) is not None and index < len(tokens):
        banned.append((tokens[index],))
    if (index := options.banned_phrase) is not None and index < len(tokens):
        banned.append(tuple(tokens[: index + 1][-_PHRASE_LENGTH:]))
        # These two tokens are not neighbours. An engine that skips a token bans the second.
        if index >= 3 and tokens[index - 3] != tokens[index - 2]:
            banned.append((tokens[index - 3], tokens[index - 1]))
    return banned


def _allowed(tokens: Sequence[int], index: int, vocabulary: Vocabulary) -> tuple[int, ...]:
    allowed = {*tokens[:index], *range(0, min(vocabulary.size, _ALLOWED_RANGE), 2)}
    needed = {*vocabulary.closing, *vocabulary.eos_tokens}
    return tuple(sorted(allowed - {tokens[index]} | needed))


def _grammar(tokens: Sequence[int], index: int, vocabulary: Vocabulary) -> tuple[int, ...]:
    """Return a grammar that allows the tokens before `index`, and not the one there."""
    halves = [vocabulary.half_of(token) or 0 for token in tokens[: index + 1]]
    return (*halves[:index], *(1 - half for half in halves[index:]), *_GRAMMAR_TAIL)


def _string_ending_in(tokens: Sequence[int], vocabulary: Vocabulary) -> str:
    """Return the text of the last tokens, without its first letter and its last."""
    text = vocabulary.decode(tokens[-_PHRASE_LENGTH:])
    return text[1:-1] or text[:-1]
