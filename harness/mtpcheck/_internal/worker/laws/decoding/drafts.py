"""Checks which drafts the engine proposes, and which it accepts.

A bug here leaves the output tokens right, because the target verifies every draft. It only lowers
the acceptance rate. A clean draft is one that is computed afresh, without the engine's KV cache.
"""

from collections.abc import Sequence

import numpy as np

from mtpcheck._internal.results.outputs import NO_TOKEN, Logprob, Output, RequestStep
from mtpcheck._internal.scenarios.decoding import Settings
from mtpcheck._internal.worker.engines.generation import DecodingDriver, DraftOracle
from mtpcheck._internal.worker.engines.protocol import Array
from mtpcheck._internal.worker.laws.decoding.expected import NUM_TOP_LOGPROBS, ExpectedOutput
from mtpcheck._internal.worker.laws.decoding.violation import OutputLocation, ViolationError
from mtpcheck._internal.worker.laws.distribution import adjust_logits, log_softmax


def check_acceptance(
    name: str,
    steps: Sequence[RequestStep],
    output: Output,
    expected: ExpectedOutput,
    drafts: int,
    trims: bool,
) -> None:
    """Check that the proposed drafts are verified, and that exactly the right ones are accepted.

    `trims` says whether the engine may verify only the first of the proposed drafts.
    """

    def violation(field: str, problem: str, wanted: object, got: object) -> ViolationError:
        message = f"At output {generated}, request {name}'s '{field}' {problem}."
        return ViolationError(
            "wrong-acceptance",
            field,
            message,
            wanted,
            got,
            OutputLocation(name, round_start=generated),
        )

    generated = 0
    proposed: list[int] = []
    for step in steps:
        should_verify = proposed[: len(step.verified)] if trims else proposed
        may_skip_drafts = not step.verified and (step.prefill or generated > expected.drafts_until)
        needs_drafts = generated and step.new_tokens and not may_skip_drafts
        if needs_drafts and (step.verified != should_verify or len(proposed) != drafts):
            problem = f"are not the {drafts} proposed"
            raise violation("draft_token_ids", problem, proposed, step.verified)
        target_tokens = expected.alone.tokens[generated : generated + len(step.verified)]
        correct = count_correct_drafts(step.verified, target_tokens)
        # The right count is unknown if the drafts are correct up to the end of the expected tokens.
        known = len(target_tokens) == len(step.verified) or correct < len(target_tokens)
        if known and not expected.params.temperature and step.accepted != correct:
            problem = (
                f"is wrong for the drafts {step.verified}, where the target has {target_tokens}"
            )
            raise violation("num_accepted", problem, correct, step.accepted)
        is_last_step = generated + len(step.new_tokens) == len(output.tokens)
        if step.verified and not is_last_step and len(step.new_tokens) != step.accepted + 1:
            problem = "are not the accepted drafts and one more"
            raise violation("new_token_ids", problem, step.accepted + 1, len(step.new_tokens))
        generated += len(step.new_tokens)
        proposed = step.proposed or proposed
    totals = [sum(len(step.verified) for step in steps), sum(step.accepted for step in steps)]
    if totals != [output.drafted, output.accepted]:
        problem = "and 'num_drafted' are not the sums over its steps"
        raise violation("num_accepted", problem, totals, [output.drafted, output.accepted])


def count_correct_drafts(drafts: Sequence[int], tokens: Sequence[int]) -> int:
    """Count the leading drafts that equal the target's tokens."""
    for index, (draft, token) in enumerate(zip(drafts, tokens, strict=False)):
        if draft != token:
            return index
    return min(len(drafts), len(tokens))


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


def wrong_draft(
    name: str, generated: int, expected: list[int], got: list[int], margin: float | None = None
) -> ViolationError:
    """Report a wrong draft. Both lists end at the first draft in which they differ."""
    message = (
        f"At output {generated}, draft {len(got) - 1} in request {name}'s 'draft_token_ids' is "
        "not the one that a clean cache gives. The output stays right; acceptance falls."
    )
    location = OutputLocation(
        name,
        generated + len(got) - 1,
        margin,
        round_start=generated,
        drafts=got,
        clean_draft=expected[-1],
    )
    return ViolationError("wrong-draft", "draft_token_ids", message, expected, got, location)


def wrong_logit_margin(
    name: str, generated: int, drafts: list[int], clean: float, got: float
) -> ViolationError:
    """Report that the last of `drafts` is the right token, but came from the wrong logits."""
    message = (
        f"At output {generated}, draft {len(drafts) - 1} in request {name}'s 'draft_token_ids' "
        "leads its rival by another margin than with a clean cache, so the drafter's state is "
        "wrong. The output stays right; acceptance falls."
    )
    return ViolationError("wrong-draft", "draft_token_ids", message, round(clean, 4), round(got, 4))


class OracleDrafts:
    """The right drafts of one request, from logits that a `DraftOracle` computes with no cache."""

    def __init__(
        self,
        driver: DecodingDriver,
        settings: Settings,
        expected: ExpectedOutput,
        tokens: list[int],
    ) -> None:
        assert isinstance(driver, DraftOracle)
        self._capabilities, self._settings = driver.capabilities, settings
        self._clean_logits = driver.clean_draft_logits
        self._expected, self._tokens = expected, tokens
        self._prompt = list(expected.request.prompt)
        #: Row i has the logits of the first draft after output token i.
        self._first_draft_logits = self._logits(len(tokens), [])[len(self._prompt) - 1 :]

    def logprobs(self) -> list[Logprob]:
        """Return the draft logprobs that the request should get."""
        entries = []
        for row in log_softmax(self._first_draft_logits):
            best = np.argsort(-row)[:NUM_TOP_LOGPROBS]
            entries.append(Logprob(int(best[0]), row[best[0]], 1, (*best.tolist(),), (*row[best],)))
        return entries

    def check(self, name: str, steps: Sequence[RequestStep]) -> None:
        """Check the drafts that each step proposed.

        The first draft is checked in every step. The later drafts cost a forward pass for each
        step, so they are checked in every other step, and in steps that gave no new token.
        """
        generated, proposals = 0, 0
        for step in steps:
            generated += len(step.new_tokens)
            if not (step.proposed and generated):
                continue
            logits = self._first_draft_logits[generated - 1 : generated]
            if len(step.proposed) > 1 and (proposals % 2 == 0 or not step.new_tokens):
                logits = self._logits(generated, step.proposed[:-1])[-len(step.proposed) :]
            proposals += 1
            for place, row in enumerate(self._apply_params(logits, generated, step.proposed)):
                self._check_draft(name, generated, place, row, step.proposed)

    def _check_draft(
        self, name: str, generated: int, place: int, row: Array, drafts: list[int]
    ) -> None:
        scripted = (self._expected.script[generated + place :] or [NO_TOKEN])[0]
        if generated + place >= self._expected.limit:
            return  # A draft past the request's limit is never used.
        if scripted != NO_TOKEN:
            wanted, is_right = scripted, drafts[place] == scripted
        else:
            wanted = int(row.argmax())
            is_right = row.max() - row[drafts[place]] < self._capabilities.tolerance
        if not is_right:
            margin = row[wanted] - row[drafts[place]] if scripted == NO_TOKEN else None
            raise wrong_draft(
                name, generated, [*drafts[:place], wanted], drafts[: place + 1], margin
            )

    def _logits(self, generated: int, drafts: list[int]) -> Array:
        tokens = self._prompt + self._tokens[:generated]
        return self._clean_logits(self._settings, tokens, drafts)

    def _apply_params(self, logits: Array, generated: int, drafts: list[int]) -> Array:
        if not self._capabilities.applies_params_to_drafts:
            return logits
        histories = [self._tokens[:generated] + drafts[:place] for place in range(len(logits))]
        counts = np.stack([np.bincount(tokens, minlength=logits.shape[1]) for tokens in histories])
        eos = self._capabilities.eos_token_ids
        return adjust_logits(logits, counts, self._prompt, self._expected.params, eos)
