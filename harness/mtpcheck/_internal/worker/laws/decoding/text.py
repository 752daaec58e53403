"""Checks what a request with options gets besides its tokens: its text, and further logprobs."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from mtpcheck._internal.results.outputs import Output
from mtpcheck._internal.worker.engines.text_params import TextParams
from mtpcheck._internal.worker.laws.decoding.constraints import check_constraints
from mtpcheck._internal.worker.laws.decoding.ends import stop_string_in
from mtpcheck._internal.worker.laws.decoding.expected import NUM_TOP_LOGPROBS, SoloRuns
from mtpcheck._internal.worker.laws.decoding.outputs import check_logprobs, largest_gap
from mtpcheck._internal.worker.laws.decoding.serve import ServedRequest
from mtpcheck._internal.worker.laws.decoding.tokens import TokenMatch, common_length
from mtpcheck._internal.worker.laws.decoding.violation import OutputLocation, Violation


def check_options(
    served: ServedRequest, match: TokenMatch, solo_runs: SoloRuns, tolerance: float
) -> Iterator[Violation]:
    """Check everything that the request's options add to its output, or rule out."""
    expected, output = match.expected, served.output
    params = expected.params
    if not isinstance(params, TextParams) or not output.tokens:
        return
    # What a mask leaves of a distribution is sampled with other odds, so a draw may change sooner.
    unconstrained = [] if expected.is_sampled else expected.unconstrained[: match.length]
    yield from check_constraints(served.name, output.tokens, params, unconstrained)
    if not served.interrupted:
        yield from _check_text(served, params)
        yield from _check_cumulative_logprob(served, tolerance)
    if params.prompt_logprobs is not None:
        top = max(params.prompt_logprobs + 1, NUM_TOP_LOGPROBS)
        wanted = solo_runs.prompt_logprobs(expected, top)
        yield from _check_prompt_tokens(served, expected.request.prompt)
        entries, top = output.prompt_logprobs, params.prompt_logprobs
        yield from check_logprobs(served.name, "prompt_logprobs", entries, wanted, top, tolerance)
    if params.logprob_tokens:
        alone = solo_runs.token_logprobs(expected)
        length = min(match.length, common_length(output.tokens, alone.tokens))
        yield from _check_token_logprobs(served, alone, params, length, tolerance)


def expected_text(tokens: Sequence[int], params: TextParams) -> str:
    """Return the text of an output that has ended with these tokens."""
    if tokens[-1] in params.stop_token_ids and not params.include_stop:
        tokens = tokens[:-1]
    text = params.vocabulary.decode(tokens)
    if found := stop_string_in(tokens, params):
        return text[: found.stop if params.include_stop else found.start]
    return text


def _check_text(served: ServedRequest, params: TextParams) -> Iterator[Violation]:
    """Check the text. That of a streamed request is the sum of its pieces."""
    text, wanted = served.output.text, expected_text(served.output.tokens, params)
    if text is None:
        return
    # An engine holds back what may be the start of a stop string, and an abort then drops it.
    if text != wanted and not (served.aborted and wanted.startswith(text)):
        kind = "streamed 'text' does not add up to" if params.stream else "'text' is not"
        message = f"Request {served.name}'s {kind} that of its tokens and stops."
        location = OutputLocation(served.name, len(served.output.tokens) - 1)
        yield Violation("wrong-text", "text", message, repr(wanted), repr(text), location)


def _check_cumulative_logprob(served: ServedRequest, tolerance: float) -> Iterator[Violation]:
    total, entries = served.output.cumulative_logprob, served.output.logprobs
    wanted = sum(entry.logprob for entry in entries)
    if total is not None and entries and not math.isclose(total, wanted, abs_tol=tolerance):
        message = f"Request {served.name}'s 'cumulative_logprob' is not the sum of its logprobs."
        location = OutputLocation(served.name, len(entries) - 1)
        yield Violation("wrong-logprob", "cumulative_logprob", message, wanted, total, location)


def _check_prompt_tokens(served: ServedRequest, prompt: Sequence[int]) -> Iterator[Violation]:
    named, wanted = [entry.token for entry in served.output.prompt_logprobs], list(prompt[1:])
    if named != wanted:
        message = f"Request {served.name}'s 'prompt_logprobs' are not for its prompt's tokens."
        location = OutputLocation(served.name)
        yield Violation("wrong-logprob", "prompt_logprobs", message, wanted, named, location)


def _check_token_logprobs(
    served: ServedRequest, alone: Output, params: TextParams, length: int, tolerance: float
) -> Iterator[Violation]:
    """Check the logprobs of the tokens that the request names, at its first `length` outputs.

    They must all be there, even if the engine leaves them out when the request runs alone too.
    """
    for index in range(length):
        row, right = _row_at(served.output, index), _row_at(alone, index)
        gap = largest_gap(np.array(row), np.array(right))
        if len(row) != len(params.logprob_tokens) or gap is None or not gap < tolerance:
            message = (
                f"Request {served.name}'s 'token_logprobs', those of the tokens that it asked for, "
                f"are missing or have other values at index {index}."
            )
            wanted = right or f"a logprob for each of {list(params.logprob_tokens)}"
            location = OutputLocation(served.name, index, gap or None)
            yield Violation("wrong-logprob", "token_logprobs", message, wanted, row, location)
            return


def _row_at(output: Output, index: int) -> list[float]:
    return output.token_logprobs[index] if index < len(output.token_logprobs) else []
