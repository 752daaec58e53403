"""Compares a request's tokens with those that it gets alone, and tells bugs from rounding."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from mtpcheck._internal.results.outputs import Logprob
from mtpcheck._internal.scenarios.capabilities import EXACT_TOLERANCE, DecodingCapabilities
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines.protocol import UnsupportedError
from mtpcheck._internal.worker.engines.text_params import is_constrained
from mtpcheck._internal.worker.laws.decoding.expected import (
    ExpectedOutput,
    Solo,
    SoloRuns,
    expected_end,
    shared_length,
)
from mtpcheck._internal.worker.laws.decoding.serve import ServedRequest
from mtpcheck._internal.worker.laws.decoding.violation import OutputLocation, Violation

#: How many top logprobs are asked for when the usual few cannot decide a tie. Engines allow 20.
_MOST_TOP_LOGPROBS = 20

AFTER_NEAR_TIE = "after a near tie"
AFTER_ROUNDED_DRAW = "after a seeded draw that rounding decided"
AFTER_TRIMMED_DRAFTS = "in a seeded request, after its drafts were trimmed"
AFTER_PENALISED_TOKEN = "after a token whose penalty or bias may hide a near tie"


@dataclass(frozen=True)
class TokenMatch:
    """How far a request's tokens are known to be right."""

    #: The expected output. After a near tie, it continues from the token that the engine chose.
    expected: ExpectedOutput
    #: The number of leading tokens that are right.
    length: int
    #: The wrong token that follows them, if there is one.
    violation: Violation | None = None
    #: Otherwise, why any tokens that follow them cannot be judged.
    reason: str = ""


def match_tokens(
    served: ServedRequest,
    fixed: int,
    expected: ExpectedOutput,
    solo_runs: SoloRuns,
    capabilities: DecodingCapabilities,
) -> TokenMatch:
    """Compare a request's tokens with the expected ones. Only the first `fixed` must be the same.

    Tokens past the place where the output should have ended are not compared.
    """
    end = expected_end(served.output.tokens, expected, capabilities.eos_token_ids).length
    tokens, tolerance = served.output.tokens[:end], capabilities.tolerance
    while True:
        alone, params = expected.alone, expected.params
        index = common_length(tokens, alone.tokens)
        if index == len(served.output.tokens):
            return TokenMatch(expected, index)
        if index in (len(tokens), len(alone.tokens)):
            return TokenMatch(expected, index, reason="past the request's expected end")
        if index >= fixed:
            return TokenMatch(expected, index, reason=AFTER_TRIMMED_DRAFTS)
        if expected.is_sampled:
            if _rounding_explains_draw(served, index, expected, solo_runs, tolerance):
                return TokenMatch(expected, index, reason=AFTER_ROUNDED_DRAW)
            return _wrong_token(served, expected, OutputLocation(served.name, index))
        if index >= len(alone.logprobs) or not alone.logprobs[index].top_tokens:
            return _wrong_token(served, expected, OutputLocation(served.name, index))
        rival, entry = tokens[index], alone.logprobs[index]
        shift = _margin_shift(expected, tokens[:index], entry.token, rival)
        if is_constrained(params) and shift is not None:
            return _match_constrained(served, expected, index, shift, tolerance)
        margin, is_bound = entry.margin_over(rival)
        if shift is not None and is_bound and margin + shift < tolerance:
            entry = _with_more_top_logprobs(entry, index, expected, solo_runs)
            margin, is_bound = entry.margin_over(rival)
        if shift is None or (is_bound and shift and margin + shift < tolerance):
            # The logprobs cannot rule out a tie. With exact arithmetic, one is too rare to matter.
            if tolerance > EXACT_TOLERANCE:
                return TokenMatch(expected, index, reason=AFTER_PENALISED_TOKEN)
            return _wrong_token(served, expected, OutputLocation(served.name, index))
        if is_bound or not abs(margin + shift) < tolerance:
            location = OutputLocation(served.name, index, margin + shift, is_bound)
            return _wrong_token(served, expected, location)
        # A prompt is not output, so these two penalties cannot continue from a longer prompt.
        if params.presence_penalty or params.frequency_penalty or min(tokens[: index + 1]) < 0:
            return TokenMatch(expected, index, reason=AFTER_NEAR_TIE)
        expected = _continued_from(tokens[: index + 1], entry, expected, solo_runs)


def _match_constrained(
    served: ServedRequest, expected: ExpectedOutput, index: int, shift: float, tolerance: float
) -> TokenMatch:
    """Judge a constrained request's first token that differs. No run can continue from a tie.

    Its likeliest tokens may all be forbidden, so the top logprobs often say nothing of the rival.
    """
    margin, is_bound = expected.alone.logprobs[index].margin_over(served.output.tokens[index])
    if tolerance > EXACT_TOLERANCE if is_bound else abs(margin + shift) < tolerance:
        return TokenMatch(expected, index, reason=AFTER_NEAR_TIE)
    return _wrong_token(served, expected, OutputLocation(served.name, index))


def common_length(first: Sequence[int], second: Sequence[int]) -> int:
    """Count the leading tokens that two sequences have in common."""
    for index, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return index
    return min(len(first), len(second))


def adjusts_logits(params: Params) -> bool:
    """Say whether a penalty, a logit bias, `min_tokens` or a constraint changes the logits."""
    penalties = (params.presence_penalty, params.frequency_penalty, params.repetition_penalty - 1)
    return bool(any(penalties) or params.logit_bias or params.min_tokens or is_constrained(params))


def _wrong_token(
    served: ServedRequest, expected: ExpectedOutput, location: OutputLocation
) -> TokenMatch:
    index = location.index or 0
    message = (
        f"Request {served.name} got token {served.output.tokens[index]} at index {index} of "
        f"'token_ids', but it gets {expected.alone.tokens[index]} when it runs alone."
    )
    span = slice(max(index - 4, 0), index + 1)
    wanted, got = expected.alone.tokens[span], served.output.tokens[span]
    violation = Violation("wrong-token", "token_ids", message, wanted, got, location)
    return TokenMatch(expected, index, violation)


def _margin_shift(
    expected: ExpectedOutput, output: list[int], wanted: int, rival: int
) -> float | None:
    """Return what the bias and the penalties add to the margin of `wanted` over `rival`.

    Logprobs are taken before these. The repetition penalty scales a logit, which logprobs do not
    show, so the result is None if it applies to either token.
    """
    params = expected.params
    if expected.solo.settings.processed_logprobs:
        return 0.0
    if params.repetition_penalty != 1 and {wanted, rival} & {*expected.request.prompt, *output}:
        return None

    def shift(token: int) -> float:
        bias = sum(bias.amount for bias in params.logit_bias if bias.token == token)
        count = output.count(token)
        return bias - params.frequency_penalty * count - params.presence_penalty * bool(count)

    return shift(wanted) - shift(rival)


def _with_more_top_logprobs(
    entry: Logprob, index: int, expected: ExpectedOutput, solo_runs: SoloRuns
) -> Logprob:
    """Return the entry of output `index` with more top logprobs, if the engine gives them."""
    solo = _after(expected.alone.tokens[:index], expected.solo)._replace(length=1)
    try:
        entries = solo_runs.run(solo.with_params(logprobs=_MOST_TOP_LOGPROBS)).output.logprobs
    except UnsupportedError:
        return entry
    if not entries:
        return entry
    return replace(entry, top_tokens=entries[0].top_tokens, top_logprobs=entries[0].top_logprobs)


def _after(tokens: list[int], solo: Solo) -> Solo:
    """Return the run that generates what follows these output tokens."""
    rest = solo._replace(prompt=(*solo.prompt, *tokens), length=max(solo.length - len(tokens), 1))
    return rest.with_params(min_tokens=max(solo.params.min_tokens - len(tokens), 0))


def _continued_from(
    tokens: list[int], tie: Logprob, expected: ExpectedOutput, solo_runs: SoloRuns
) -> ExpectedOutput:
    """Return what is expected once the last of `tokens` has won a near tie."""
    place = tie.top_tokens.index(tokens[-1])
    chosen = replace(tie, token=tokens[-1], logprob=tie.top_logprobs[place], rank=place + 1)
    rest = solo_runs.run(_after(tokens, expected.solo)).output
    logprobs = [*expected.alone.logprobs[: len(tokens) - 1], chosen, *rest.logprobs]
    return replace(expected, alone=replace(rest, tokens=tokens + rest.tokens, logprobs=logprobs))


def _rounding_explains_draw(
    served: ServedRequest,
    index: int,
    expected: ExpectedOutput,
    solo_runs: SoloRuns,
    tolerance: float,
) -> bool:
    """Say whether there is evidence that rounding changed the seeded draw of output `index`."""
    solo, tokens = expected.solo, served.output.tokens[: index + 1]
    # A near tie between two drafts changes what the verifier's random numbers are used for.
    generated, proposals = 0, {}
    for step in solo_runs.run(solo).steps:
        generated += len(step.new_tokens)
        proposals[generated] = step
    generated = 0
    for step in served.steps:
        generated += len(step.new_tokens)
        if generated <= index and (alone := proposals.get(generated)):
            place = common_length(step.proposed, alone.proposed)
            if place < len(alone.logit_margins) and alone.logit_margins[place] < tolerance:
                return True
    # Near its limit a request may get no drafts, so the runs go on for a round after this token.
    needed = max(index + solo.settings.drafts + 2, solo.params.min_tokens)
    length = min(solo.length, shared_length(needed))
    nudged = solo_runs.run_nudged(solo._replace(length=length))
    if any(run.output.tokens[: index + 1] == tokens for run in nudged):
        return True
    # No temperature moves a tie for the last place within top-k.
    if not 0 < (top_k := solo.params.top_k) < _MOST_TOP_LOGPROBS:
        return False
    entries = solo_runs.run(solo.with_params(logprobs=top_k + 1)).output.logprobs[index:]
    top = entries[0].top_logprobs if entries else ()
    return len(top) > top_k and top[top_k - 1] - top[top_k] < tolerance
