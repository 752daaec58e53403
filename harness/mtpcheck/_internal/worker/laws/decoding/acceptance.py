"""Checks that the engine verifies the drafts that it proposed, and accepts the right ones."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from mtpcheck._internal.results.model import WRONG_COUNT
from mtpcheck._internal.results.outputs import RequestStep
from mtpcheck._internal.scenarios.capabilities import EXACT_TOLERANCE, DecodingCapabilities
from mtpcheck._internal.worker.engines.text_params import TextParams
from mtpcheck._internal.worker.laws.decoding.expected import ExpectedOutput
from mtpcheck._internal.worker.laws.decoding.serve import ServedRequest
from mtpcheck._internal.worker.laws.decoding.tokens import TokenMatch, common_length
from mtpcheck._internal.worker.laws.decoding.violation import OutputLocation, Violation


def check_acceptance(
    served: ServedRequest,
    match: TokenMatch,
    drafts: int,
    trims: bool,
    capabilities: DecodingCapabilities,
) -> Iterator[Violation]:
    """Check each step whose tokens are right, and the totals that the engine reports.

    `trims` says whether the engine may verify only the first of the proposed drafts.
    """

    def violation(field: str, problem: str, wanted: object, got: object) -> Violation:
        message = f"At output {generated}, request {served.name}'s '{field}' {problem}."
        location = OutputLocation(served.name, round_start=generated)
        return Violation("wrong-acceptance", field, message, wanted, got, location)

    output, steps, expected = served.output, served.steps, match.expected
    generated, chosen = 0, drafts
    proposed: list[int] = []
    for step in steps:
        if generated + len(step.new_tokens) > match.length:
            break
        should_verify = proposed[: len(step.verified)] if trims else proposed
        may_skip_drafts = not step.verified and (step.prefill or generated > expected.drafts_until)
        needs_drafts = generated and step.new_tokens and not may_skip_drafts
        wanted = min(len(proposed), drafts) if capabilities.draft_count_varies else chosen
        if needs_drafts and (step.verified != should_verify or len(proposed) != wanted):
            problem = f"are not the {wanted} proposed"
            yield violation("draft_token_ids", problem, proposed, step.verified)
        target_tokens = expected.alone.tokens[generated : generated + len(step.verified)]
        correct = common_length(step.verified, target_tokens)
        # The right count is unknown if the drafts are correct up to the end of the expected tokens.
        known = len(target_tokens) == len(step.verified) or correct < len(target_tokens)
        wrong = step.accepted != correct
        if expected.is_sampled:  # The verifier may reject a draft, and then draw it.
            wrong = min(step.accepted, len(step.new_tokens)) > correct
        is_last_step = generated + len(step.new_tokens) == len(output.tokens)
        beyond_the_end = is_last_step and len(step.new_tokens) <= min(step.accepted, correct)
        if beyond_the_end and capabilities.stops_verifying_at_end and step.accepted <= correct:
            wrong = False
        if beyond_the_end and capabilities.tolerance > EXACT_TOLERANCE:
            wrong = False  # Ties are common, and no output shows how those tokens fell.
        if capabilities.overwrites_verified_tokens and _may_be_forced(step, generated, expected):
            pass  # The verifier saw the target's own tokens, which no output shows.
        elif known and wrong:
            problem = (
                f"is wrong for the drafts {step.verified}, where the target has {target_tokens}"
            )
            yield violation("num_accepted", problem, correct, step.accepted)
        elif step.verified and not is_last_step and len(step.new_tokens) != step.accepted + 1:
            problem = "are not the accepted drafts and one more"
            yield violation("new_token_ids", problem, step.accepted + 1, len(step.new_tokens))
        generated += len(step.new_tokens)
        if step.chosen_drafts is not None:
            proposed, chosen = step.proposed, step.chosen_drafts
        elif step.proposed or (step.new_tokens and capabilities.draft_count_varies):
            proposed = step.proposed
    yield from _check_totals(served)


def _check_totals(served: ServedRequest) -> Iterator[Violation]:
    output, steps = served.output, served.steps
    totals = {
        "num_drafted": (sum(len(step.verified) for step in steps), output.drafted),
        "num_accepted": (sum(step.accepted for step in steps), output.accepted),
    }
    placeholders = sum(step.placeholders for step in steps)
    for field, (counted, reported) in totals.items():
        if counted != reported and not served.interrupted:
            message = (
                f"The engine reports {reported} as request {served.name}'s '{field}', "
                f"but its steps add up to {counted}."
            )
            if field == "num_drafted" and 0 < reported - counted <= placeholders:
                message += " It counts the placeholders that padded the request as drafts."
                field = "placeholders in num_drafted"
            location = OutputLocation(served.name, round_start=len(output.tokens))
            yield Violation(WRONG_COUNT, field, message, counted, reported, location)


def _may_be_forced(step: RequestStep, generated: int, expected: ExpectedOutput) -> bool:
    """Say whether a step reaches the tokens that close reasoning, or the limit of a reply."""
    params, last = expected.params, generated + len(step.verified)
    if not isinstance(params, TextParams):
        return False
    if params.reply_limit is not None and last >= len(expected.alone.tokens):
        return True
    budget, closing = params.thinking_budget, params.vocabulary.closing
    return budget is not None and generated < budget + len(closing) and budget <= last


def count_tokens_before_padding(steps: Sequence[RequestStep]) -> int:
    """Count the output tokens before the first step that had placeholders for drafts."""
    unpadded = takewhile(lambda step: not step.placeholders, steps)
    return sum(len(step.new_tokens) for step in unpadded)


def count_tokens_fixed_by_seed(steps: Sequence[RequestStep], drafts: int) -> int:
    """Count the leading output tokens that the request's seed determines.

    Which random numbers rejection sampling uses depends on the drafts. A seed therefore fixes the
    tokens only up to the first step that verified fewer drafts than usual, or placeholder drafts.
    """
    generated, filler = 0, False
    for step in steps:
        if generated and step.new_tokens and (filler or len(step.verified) < drafts):
            break
        generated, filler = generated + len(step.new_tokens), step.filler
    return generated
