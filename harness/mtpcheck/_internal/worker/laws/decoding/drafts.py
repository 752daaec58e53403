"""Holds drafts and acceptance against a clean cache. These faults leave the tokens right."""

from collections.abc import Sequence

import numpy as np

from mtpcheck._internal.results.outputs import NO_TOKEN, Logprob, Output, RequestStep
from mtpcheck._internal.scenarios.decoding import Settings
from mtpcheck._internal.worker.engines.generation import DecodingDriver, DraftOracle
from mtpcheck._internal.worker.engines.protocol import Array
from mtpcheck._internal.worker.laws.decoding.breach import BreachError, Spot
from mtpcheck._internal.worker.laws.decoding.expected import TOP, Expected
from mtpcheck._internal.worker.laws.distribution import adjust, log_softmax


def check_acceptance(
    name: str,
    request_steps: Sequence[RequestStep],
    output: Output,
    expected: Expected,
    drafts: int,
    trims: bool,
) -> None:
    """The drafts that were proposed are verified, and exactly the right ones are accepted."""

    def breach(field: str, what: str, wanted: object, got: object) -> BreachError:
        message = f"At output {done}, request {name}'s '{field}' {what}."
        return BreachError("wrong-acceptance", field, message, wanted, got, Spot(name, round=done))

    done = 0
    proposed: list[int] = []
    for request_step in request_steps:
        due = proposed[: len(request_step.verified)] if trims else proposed
        excused = not request_step.verified and (
            request_step.prefill or done > expected.drafts_until
        )
        drafts_due = done and request_step.new_tokens and not excused
        if drafts_due and (request_step.verified != due or len(proposed) != drafts):
            raise breach(
                "draft_token_ids", f"are not the {drafts} proposed", proposed, request_step.verified
            )
        ahead = expected.alone.tokens[done : done + len(request_step.verified)]
        same = [a == b for a, b in zip(request_step.verified, ahead, strict=False)] + [False]
        known = len(ahead) == len(request_step.verified) or not all(same[:-1])
        if known and not expected.params.temperature and request_step.accepted != same.index(False):
            what = f"is wrong for the drafts {request_step.verified}, where the target has {ahead}"
            raise breach("num_accepted", what, same.index(False), request_step.accepted)
        ends = done + len(request_step.new_tokens) == len(output.tokens)
        if (
            request_step.verified
            and not ends
            and len(request_step.new_tokens) != request_step.accepted + 1
        ):
            what = "are not the accepted drafts and one more"
            raise breach(
                "new_token_ids", what, request_step.accepted + 1, len(request_step.new_tokens)
            )
        done += len(request_step.new_tokens)
        proposed = request_step.proposed or proposed
    totals = [
        sum(len(request_step.verified) for request_step in request_steps),
        sum(request_step.accepted for request_step in request_steps),
    ]
    if totals != [output.drafted, output.accepted]:
        what = "and 'num_drafted' are not the sums over its steps"
        raise breach("num_accepted", what, totals, [output.drafted, output.accepted])


def fixed_by_seed(request_steps: Sequence[RequestStep], drafts: int) -> int:
    """Rejection sampling spends its random numbers by the drafts. So a seed fixes the tokens only
    up to the first step that had fewer of them, or other ones."""
    done, filler = 0, False
    for request_step in request_steps:
        if done and request_step.new_tokens and (filler or len(request_step.verified) < drafts):
            break
        done, filler = done + len(request_step.new_tokens), request_step.filler
    return done


def wrong_draft(
    name: str, done: int, expected: list[int], got: list[int], margin: float | None = None
) -> BreachError:
    """The two lists end at the first draft in which they differ."""
    message = (
        f"At output {done}, draft {len(got) - 1} in request {name}'s 'draft_token_ids' is "
        "not the one that a clean cache gives. The output stays right; acceptance falls."
    )
    spot = Spot(name, done + len(got) - 1, margin, round=done, drafts=got, clean_draft=expected[-1])
    return BreachError("wrong-draft", "draft_token_ids", message, expected, got, spot)


def wrong_lead(name: str, done: int, drafts: list[int], clean: float, got: float) -> BreachError:
    """The last of `drafts` is the right token, from logits that are not."""
    message = (
        f"At output {done}, draft {len(drafts) - 1} in request {name}'s 'draft_token_ids' "
        "leads its rival by another margin than with a clean cache, so the drafter's state is "
        "wrong. The output stays right; acceptance falls."
    )
    return BreachError("wrong-draft", "draft_token_ids", message, round(clean, 4), round(got, 4))


class CleanDrafts:
    """The drafter's logits for one request, computed again with no cache."""

    def __init__(
        self, driver: DecodingDriver, settings: Settings, expected: Expected, tokens: list[int]
    ) -> None:
        assert isinstance(driver, DraftOracle)
        self._driver, self._settings = driver, settings
        self._clean_logits = driver.clean_draft_logits
        self._expected, self._tokens = expected, tokens
        self._prompt = list(expected.request.prompt)
        #: Row i is the first draft's after output token i.
        self._first = self._logits(len(tokens), [])[len(self._prompt) - 1 :]

    def logprobs(self) -> list[Logprob]:
        entries = []
        for row in log_softmax(self._first):
            best = np.argsort(-row)[:TOP]
            entries.append(Logprob(int(best[0]), row[best[0]], 1, (*best.tolist(),), (*row[best],)))
        return entries

    def check(self, name: str, request_steps: Sequence[RequestStep]) -> None:
        """Every step's first draft. Later ones cost a pass each, so every other step's."""
        done, number = 0, 0
        for request_step in request_steps:
            done += len(request_step.new_tokens)
            if not (request_step.proposed and done):
                continue
            logits = self._first[done - 1 : done]
            if len(request_step.proposed) > 1 and (number % 2 == 0 or not request_step.new_tokens):
                logits = self._logits(done, request_step.proposed[:-1])[
                    -len(request_step.proposed) :
                ]
            number += 1
            for place, row in enumerate(self._adjusted(logits, done, request_step.proposed)):
                self._check_one(name, done, place, row, request_step.proposed)

    def _check_one(self, name: str, done: int, place: int, row: Array, drafts: list[int]) -> None:
        scripted = (self._expected.script[done + place :] or [NO_TOKEN])[0]
        if done + place >= self._expected.limit:
            return  # a draft past the end is never used
        if scripted != NO_TOKEN:
            wanted, right = scripted, drafts[place] == scripted
        else:
            wanted, right = (
                int(row.argmax()),
                row.max() - row[drafts[place]] < self._driver.capabilities.tolerance,
            )
        if not right:
            margin = row[wanted] - row[drafts[place]] if scripted == NO_TOKEN else None
            raise wrong_draft(name, done, [*drafts[:place], wanted], drafts[: place + 1], margin)

    def _logits(self, done: int, drafts: list[int]) -> Array:
        tokens = self._prompt + self._tokens[:done]
        return self._clean_logits(self._settings, tokens, drafts)

    def _adjusted(self, logits: Array, done: int, drafts: list[int]) -> Array:
        if not self._driver.capabilities.applies_params_to_drafts:
            return logits
        histories = [self._tokens[:done] + drafts[:place] for place in range(len(logits))]
        counts = np.stack([np.bincount(h, minlength=logits.shape[1]) for h in histories])
        return adjust(
            logits,
            counts,
            self._prompt,
            self._expected.params,
            self._driver.capabilities.eos_token_ids,
        )
