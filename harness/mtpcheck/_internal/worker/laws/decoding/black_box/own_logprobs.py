"""Checks an output against its own logprobs.

An engine that is wrong in the same way alone and in a batch agrees with itself. Its logprobs must
still be those of a distribution, and its tokens the ones that they call for.
"""

import math
from collections.abc import Callable, Iterator, Sequence

from mtpcheck._internal.results.outputs import Logprob, Output
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.scenarios.precision import single_pass_limit
from mtpcheck._internal.worker.laws.decoding.expected import ExpectedOutput
from mtpcheck._internal.worker.laws.decoding.tokens import adjusts_logits
from mtpcheck._internal.worker.laws.decoding.violation import OutputLocation, Violation


def check_distributions(
    name: str, field: str, entries: Sequence[Logprob], tolerance: float
) -> Iterator[Violation]:
    """Check that each entry's values can be the logprobs of one distribution."""
    for index, entry in enumerate(entries):
        if problem := _why_no_distribution(entry, single_pass_limit(tolerance)):
            message = f"Request {name}'s '{field}' at index {index} {problem}."
            got = [round(value, 4) for value in (entry.logprob, *entry.top_logprobs)]
            location = OutputLocation(name, index)
            yield Violation("wrong-logprob", field, message, "a distribution", got, location)
            return


def _why_no_distribution(entry: Logprob, limit: float) -> str | None:
    values = [entry.logprob, *entry.top_logprobs]
    if any(map(math.isnan, values)):
        return "are missing or NaN"
    if max(values) > limit:
        return "are positive"
    total = sum(map(math.exp, ({entry.token: entry.logprob} | _top(entry)).values()))
    if total > math.exp(limit):
        return f"are not normalised: their probabilities add up to {total:.3g}"
    if total == 0:
        return "give every token the probability 0"
    # Of two tokens with the same text, a server lists only one. A place is then left empty.
    listed = _top(entry).get(entry.token, min([entry.logprob, *entry.top_logprobs]))
    if entry.logprob > listed + limit and min(entry.top_tokens) >= 0:
        return "give its token a higher value than its top logprobs do"
    return None


def check_choices(
    name: str,
    output: Output,
    expected: ExpectedOutput,
    tolerance: float,
    unadjusted: Callable[[Sequence[int]], Logprob | None],
) -> Iterator[Violation]:
    """Check that each greedy token is the likeliest, and each sampled one within `top_k`.

    `unadjusted` gives the logprobs that follow some output tokens, with no bias and no penalty.
    """
    params, prompt = expected.params, expected.request.prompt
    allowed = params.top_k if params.temperature else 1
    if allowed < 1:  # A `top_k` of 0 or -1 keeps every token.
        return
    limit = single_pass_limit(tolerance)
    # Until `min_tokens`, the likeliest token may be an end token, which is banned.
    for index in range(params.min_tokens, min(len(output.tokens), len(output.logprobs))):
        entry, earlier = output.logprobs[index], output.tokens[:index]
        _, most = _adjustment(entry.token, prompt, earlier, params)
        leads = {
            rival: value + _adjustment(rival, prompt, earlier, params)[0] - entry.logprob - most
            for rival, value in _top(entry).items()
            if rival != entry.token
        }
        if sum(lead > limit for lead in leads.values()) < allowed:
            continue
        rival = max(leads, key=leads.__getitem__)
        wanted = "the likeliest" if allowed == 1 else f"among the {allowed} likeliest"
        by = "its own logprobs"
        if adjusts_logits(params) and _top(entry)[rival] <= entry.logprob + limit:
            # Some servers report logprobs to which the bias and the penalties are already applied.
            if not _have_same_gap(entry, unadjusted(earlier), rival, tolerance):
                continue
            by += ", once its bias and penalties are applied"
        message = f"Request {name}'s token at index {index} is not {wanted} by {by}."
        location = OutputLocation(name, index, leads[rival])
        yield Violation("not-the-best", "token_ids", message, rival, entry.token, location)
        return


def _top(entry: Logprob) -> dict[int, float]:
    return dict(zip(entry.top_tokens, entry.top_logprobs, strict=True))


def _have_same_gap(entry: Logprob, other: Logprob | None, rival: int, tolerance: float) -> bool:
    """Say whether both entries put the same distance between the first's token and the rival."""
    top = _top(other) if other else {}
    gap = top.get(entry.token, math.nan) - top.get(rival, math.nan)
    return abs(gap - (entry.logprob - _top(entry)[rival])) < tolerance


def _adjustment(
    token: int, prompt: Sequence[int], earlier: Sequence[int], params: Params
) -> tuple[float, float]:
    """Return the least and the most that the bias and the penalties add to a token's logit.

    Engines differ in whether the prompt counts towards a penalty. A repetition penalty scales the
    logit, which logprobs do not show, so only its direction is known. A negative id stands for a
    token that is known only by its text, and may be any token.
    """
    if token < 0 and adjusts_logits(params):
        return -math.inf, math.inf
    bias = sum(entry.amount for entry in params.logit_bias if entry.token == token)
    counts = (earlier.count(token), earlier.count(token) + prompt.count(token))
    amounts = [
        bias - params.presence_penalty * bool(count) - params.frequency_penalty * count
        for count in counts
    ]
    if counts[1] and params.repetition_penalty != 1:
        amounts.append(-math.inf if params.repetition_penalty > 1 else math.inf)
    return min(amounts), max(amounts)
