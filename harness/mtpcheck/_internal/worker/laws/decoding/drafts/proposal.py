"""The drafts of one step, and their comparison with the drafts of another run."""

from collections.abc import Iterator
from dataclasses import dataclass

from mtpcheck._internal.results.judgement import Count
from mtpcheck._internal.results.outputs import RequestStep
from mtpcheck._internal.scenarios.capabilities import DecodingCapabilities
from mtpcheck._internal.worker.laws.decoding.serve import ServedRequest
from mtpcheck._internal.worker.laws.decoding.violation import OutputLocation, Violation

#: How far a logit margin may move, in multiples of the tolerance. A margin is the difference of two
#: logits, and the margins of two runs are compared, so it has more noise than one logprob.
MARGIN_TOLERANCES = 5


@dataclass(frozen=True)
class Proposal:
    """The drafts that one step proposed for one request."""

    request: str
    #: The request's output tokens by then.
    tokens: tuple[int, ...]
    #: The drafts, without those past the request's limit, which are never used.
    drafts: list[int]
    step: RequestStep

    def wrong_draft(
        self, place: int, wanted: int, source: str, margin: float | None = None
    ) -> Violation:
        generated, got = len(self.tokens), self.drafts[: place + 1]
        message = (
            f"At output {generated}, draft {place} in request {self.request}'s 'draft_token_ids' "
            f"is not the one that {source} gives. The output stays right; acceptance falls."
        )
        location = OutputLocation(
            self.request,
            generated + place,
            margin,
            round_start=generated,
            drafts=got,
            clean_draft=wanted,
        )
        expected = [*got[:place], wanted]
        return Violation("wrong-draft", "draft_token_ids", message, expected, got, location)

    def compare(
        self,
        right: RequestStep,
        source: str,
        capabilities: DecodingCapabilities,
        count: Count,
        may_be_drawn: bool = False,
    ) -> Violation | None:
        """Compare the drafts, and the logit margins behind them, with those of another run.

        `may_be_drawn` says that the drafts may have been sampled, while the other run is greedy.
        Only their margins can then be wrong.
        """
        tolerance, margins = capabilities.tolerance, self.step.logit_margins
        for place, (got, wanted) in enumerate(zip(self.drafts, right.proposed, strict=False)):
            # A wrong state moves the drafter's logits long before it changes a draft.
            known = capabilities.stable_logit_margins and margins and right.logit_margins
            gap = abs(margins[place] - right.logit_margins[place]) if known else 0.0
            moved = not gap <= MARGIN_TOLERANCES * tolerance
            tied = right.logit_margins and right.logit_margins[place] < tolerance
            if got != wanted and not may_be_drawn and (moved or not tied):
                return self.wrong_draft(place, wanted, source)
            if moved:
                return self.wrong_margin(place, right.logit_margins[place], source)
            if got != wanted or (may_be_drawn and not known):
                reason = "as they may have been sampled" if may_be_drawn else "after a near tie"
                count.skip(reason, len(self.drafts) - place)
                return None
            count.judged += 1
        count.skip(f"as {source} gave fewer", len(self.drafts) - len(right.proposed))
        return None

    def wrong_margin(self, place: int, wanted: float, source: str) -> Violation:
        generated, got = len(self.tokens), self.step.logit_margins[place]
        message = (
            f"At output {generated}, the drafter's logits for draft {place} in request "
            f"{self.request}'s 'draft_token_ids' differ from those that {source} gives: top-2 "
            f"margin {got:.4f}, expected {wanted:.4f}. The output stays right; acceptance falls."
        )
        location = OutputLocation(
            self.request, generated + place, round_start=generated, drafts=self.drafts[: place + 1]
        )
        return Violation(
            "wrong-draft", "draft_token_ids", message, round(wanted, 4), round(got, 4), location
        )


def proposals_of(served: ServedRequest, limit: int) -> Iterator[Proposal]:
    """Yield the proposals of a request that may have up to `limit` output tokens."""
    tokens: tuple[int, ...] = ()
    for step in served.steps:
        tokens += tuple(step.new_tokens)
        # If a stop cut the step short, its drafts follow tokens that were never sent.
        complete = len(step.new_tokens) > step.accepted or not step.verified
        if step.proposed and complete and 0 < len(tokens) < limit:
            yield Proposal(served.name, tokens, step.proposed[: limit - len(tokens)], step)
