"""Checks where a request's output ends, and compares its logprobs with the expected ones."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mtpcheck._internal.results.outputs import Logprob
from mtpcheck._internal.worker.laws.decoding.expected import ExpectedOutput, expected_end
from mtpcheck._internal.worker.laws.decoding.serve import ServedRequest
from mtpcheck._internal.worker.laws.decoding.violation import OutputLocation, Violation

#: The most steps that can be under way when a request is aborted, and still give it tokens.
_STEPS_IN_FLIGHT = 2


def check_end(
    served: ServedRequest, expected: ExpectedOutput, eos: Sequence[int]
) -> Iterator[Violation]:
    """Check that the output ends at the right token, with the right finish reason."""
    name, output, params = served.name, served.output, expected.params
    if early_stops := {*params.stop_token_ids, *eos} & set(output.tokens[: params.min_tokens]):
        location = OutputLocation(name, min(map(output.tokens.index, early_stops)))
        message = (
            f"Request {name} produced a stop token at index {location.index} of 'token_ids', "
            f"but min_tokens is {params.min_tokens}."
        )
        wanted = f"none of {early_stops}"
        yield Violation("wrong-end", "token_ids", message, wanted, output.tokens, location)
    length, reason = expected_end(output.tokens, expected, eos)
    if too_late := sum(served.after_abort[_STEPS_IN_FLIGHT:]):
        length, reason = min(length, len(output.tokens) - too_late), "abort"
    if served.interrupted and len(output.tokens) <= length:
        return
    if served.aborted and len(output.tokens) < length:
        length, reason = len(output.tokens), "abort"
    location = OutputLocation(name, min(length, len(output.tokens)))
    if len(output.tokens) != length:
        produced = f"{len(output.tokens)} token{'' if len(output.tokens) == 1 else 's'}"
        why = _why_it_ends(length, reason, len(output.tokens), expected)
        message = f"Request {name} produced {produced} in 'token_ids', but {why}."
        got = f"length {len(output.tokens)}: {output.tokens}"
        yield Violation("wrong-end", "token_ids", message, f"length {length}", got, location)
        return
    reasons = [reason]
    if length == expected.limit:  # A stop on the last allowed token may be reported either way.
        reasons.append("length")
    if served.aborted:  # The abort may come after the last token, but before the engine says so.
        reasons.append("abort")
    if output.finish_reason not in reasons:
        message = (
            f"Request {name} ended with the 'finish_reason' {output.finish_reason!r}, "
            f"expected {reason!r}."
        )
        yield Violation(
            "wrong-end", "finish_reason", message, reason, output.finish_reason, location
        )


def _why_it_ends(length: int, reason: str, produced: int, expected: ExpectedOutput) -> str:
    if reason == "abort":
        return f"it was aborted after {length}"
    if reason != "length":
        return f"it should have ended with {reason!r} after {length}"
    limit = f"max_tokens is {length}"
    if length < expected.request.max_tokens:
        limit = f"the model's length limit leaves room for {length}"
    return limit if produced > length else f"{limit} and none of them stops it"


def check_logprobs(
    name: str,
    field: str,
    entries: Sequence[Logprob],
    wanted: Sequence[Logprob],
    top: int,
    tolerance: float,
) -> Iterator[Violation]:
    """Check the values, tokens and ranks of the logprobs in `entries`.

    `wanted` has an entry for each token, with at least `top` of the likeliest tokens.
    """

    def violation(
        index: int, problem: str, expected: object, got: object, gap: float | None = None
    ) -> Violation:
        message = f"Request {name}'s '{field}' {problem}."
        location = OutputLocation(
            name, index, gap, expected_logprobs=wanted, actual_logprobs=entries
        )
        return Violation("wrong-logprob", field, message, expected, got, location)

    for index, (entry, right) in enumerate(zip(entries, wanted, strict=False)):
        values = np.array([entry.logprob, *entry.top_logprobs])
        right_values = np.array([right.logprob, *right.top_logprobs[:top]])
        gap = largest_gap(values, right_values)
        if gap is None or not gap < tolerance:
            by = f"by {gap:.3g}" if gap is not None else "in their number"
            problem = f"at index {index} differ {by} from the expected values"
            yield violation(index, problem, right_values, values, gap)
            return
        tokens = [entry.token, *entry.top_tokens]
        right_tokens = [right.token, *right.top_tokens[:top]]
        # Tokens that tie may come in either order, but a token's own entry must name that token.
        if (field == "logprobs" and entry.token != right.token) or not all(
            token == right_token or _may_have(token, value, right, tolerance)
            for token, right_token, value in zip(tokens, right_tokens, right_values, strict=False)
        ):
            problem = f"at index {index} have the right values, but for the wrong tokens"
            yield violation(index, problem, right_tokens, tokens)
            return
        if right.token in right.top_tokens[:-1] and np.isfinite(right.logprob):
            gaps = np.array(right.top_logprobs) - right.logprob
            best = 1 + int((gaps >= tolerance).sum())
            worst = int((gaps > -tolerance).sum()) if gaps[-1] <= -tolerance else np.inf
            if not best <= entry.rank <= worst:
                problem = f"give the token at index {index} the rank {entry.rank}, expected {best}"
                yield violation(index, problem, best, entry.rank)
                return
    if len(entries) != len(wanted):
        index = min(len(entries), len(wanted))
        problem = f"have a length of {len(entries)}, expected {len(wanted)}"
        yield violation(index, problem, len(wanted), len(entries))


def largest_gap(values: NDArray[Any], wanted: NDArray[Any]) -> float | None:
    """Return the largest difference, or None if the shapes differ. Equal infinities have none."""
    if values.shape != wanted.shape:
        return None
    differing = values != wanted
    return float(np.abs(values[differing] - wanted[differing]).max(initial=0.0))


def _may_have(token: int, logprob: float, right: Logprob, tolerance: float) -> bool:
    """Say whether the token's logprob may be this one, given the right top logprobs."""
    known = dict(zip(right.top_tokens, right.top_logprobs, strict=True))
    if logprob == -np.inf:  # Processed logprobs have many such tokens, which all tie.
        return known.get(token, logprob) == logprob
    if token in known:
        return abs(known[token] - logprob) < tolerance
    return bool(known) and logprob < min(known.values()) + tolerance
