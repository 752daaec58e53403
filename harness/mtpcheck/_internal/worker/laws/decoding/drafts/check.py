"""Holds each of a request's proposals against the best source of right drafts that there is."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from mtpcheck._internal.results.judgement import Count
from mtpcheck._internal.scenarios.decoding import Settings
from mtpcheck._internal.worker.engines.generation import DecodingDriver, DraftOracle
from mtpcheck._internal.worker.laws.decoding.drafts.lookup import check_lookup
from mtpcheck._internal.worker.laws.decoding.drafts.oracle import OracleDrafts
from mtpcheck._internal.worker.laws.decoding.drafts.prefill import Prefills
from mtpcheck._internal.worker.laws.decoding.drafts.proposal import Proposal, proposals_of
from mtpcheck._internal.worker.laws.decoding.expected import ExpectedOutput, SoloRuns
from mtpcheck._internal.worker.laws.decoding.serve import ServedRequest
from mtpcheck._internal.worker.laws.decoding.tokens import (
    AFTER_ROUNDED_DRAW,
    TokenMatch,
    adjusts_logits,
)
from mtpcheck._internal.worker.laws.decoding.violation import Violation
from mtpcheck._internal.worker.shared_cache import SharedCache


class DraftChecker:
    def __init__(self, driver: DecodingDriver, cache: SharedCache, solo_runs: SoloRuns) -> None:
        self._driver, self._solo_runs = driver, solo_runs
        self._prefills = Prefills(driver, cache)

    def check(
        self, served: ServedRequest, match: TokenMatch, settings: Settings, count: Count
    ) -> Iterator[Violation]:
        """Check the drafts that follow right tokens, and yield the first that is wrong."""
        expected, params = match.expected, match.expected.params
        plain = Settings(drafts=settings.drafts, mtp_layers=settings.mtp_layers)
        tokens = served.output.tokens[: match.length] if match.violation else served.output.tokens
        proposals = []
        for proposal in proposals_of(served, expected.limit):
            if not proposal.step.filler and len(proposal.tokens) <= len(tokens):
                proposals.append(proposal)
            elif proposal.step.filler and not expected.script:
                count.skip("as the engine did not run its drafter", len(proposal.drafts))
        capabilities = self._driver.capabilities
        if (first := capabilities.first_looked_up_draft) is not None and not expected.script:
            lookups = (check_lookup(p, expected.request.prompt, first, count) for p in proposals)
            if violation := next(filter(None, lookups), None):
                yield violation
                return
            if capabilities.draft_count_varies:  # Such an engine matches output, and not a prompt.
                proposals = [replace(p, drafts=p.drafts[:first]) for p in proposals if first]
        results: Iterator[Violation | None]
        if isinstance(self._driver, DraftOracle) and not params.temperature:
            oracle = OracleDrafts(self._driver, settings, expected, tokens)
            results = (oracle.check(proposal, count) for proposal in proposals)
        elif expected.script or not proposals:
            return  # Scripted drafts are the law's own.
        elif params.temperature or adjusts_logits(params):
            results = self._against_solo_run(proposals, expected, plain, count)
        else:
            results = self._against_prefills(proposals, expected, plain, count)
        if violation := next(filter(None, results), None):
            yield violation

    def _against_prefills(
        self, proposals: Sequence[Proposal], expected: ExpectedOutput, plain: Settings, count: Count
    ) -> Iterator[Violation | None]:
        capabilities, sampled = self._driver.capabilities, bool(expected.params.temperature)
        force = sampled and "logit_bias" not in capabilities.unsupported
        steps = self._prefills.clean_steps(expected.request.prompt, proposals, plain, force)
        drawn = sampled and not (force and self._prefills.drafts_greedily(plain))
        for proposal in proposals:
            if clean := steps.get(proposal.tokens):
                yield proposal.compare(clean, "a clean cache", capabilities, count, drawn)
            else:
                count.skip("where a new engine chose another token", len(proposal.drafts))

    def _against_solo_run(
        self, proposals: Sequence[Proposal], expected: ExpectedOutput, plain: Settings, count: Count
    ) -> Iterator[Violation | None]:
        """Compare with the drafts that the request gets alone.

        Seeds and penalties treat a prompt differently from output, so a prefill serves only where
        a seeded request has no such round alone.
        """
        capabilities = self._driver.capabilities
        solo = expected.solo if expected.is_sampled else expected.solo._replace(settings=plain)
        plain = replace(plain, sampled_drafts=solo.settings.sampled_drafts)
        alone = proposals_of(self._solo_runs.run(solo), expected.limit)
        steps = {proposal.tokens: proposal.step for proposal in alone if not proposal.step.filler}
        unmatched = [proposal for proposal in proposals if proposal.tokens not in steps]
        for proposal in proposals:
            if not (step := steps.get(proposal.tokens)):
                continue
            judged = count.judged
            violation = proposal.compare(step, "the request alone", capabilities, count)
            if violation and solo.params.temperature and step.proposed != proposal.step.proposed:
                nudged = self._solo_runs.run_nudged(solo)
                others = (other for run in nudged for other in proposals_of(run, expected.limit))
                if any((p.tokens, p.drafts) == (proposal.tokens, proposal.drafts) for p in others):
                    count.skip(AFTER_ROUNDED_DRAW, len(proposal.drafts) - (count.judged - judged))
                    continue
            yield violation
        if unmatched and capabilities.stable_logit_margins and not adjusts_logits(expected.params):
            yield from self._against_prefills(unmatched, expected, plain, count)
        else:
            count.skip(
                "where the request alone has no round", sum(len(p.drafts) for p in unmatched)
            )
