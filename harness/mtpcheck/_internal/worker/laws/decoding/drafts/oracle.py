"""Checks drafts against logits that a `DraftOracle` computes with no KV cache."""

from collections.abc import Sequence

import numpy as np

from mtpcheck._internal.results.judgement import Count
from mtpcheck._internal.results.outputs import NO_TOKEN, Logprob
from mtpcheck._internal.scenarios.decoding import Settings
from mtpcheck._internal.worker.engines.generation import DecodingDriver, DraftOracle
from mtpcheck._internal.worker.engines.protocol import Array
from mtpcheck._internal.worker.laws.decoding.drafts.proposal import MARGIN_TOLERANCES, Proposal
from mtpcheck._internal.worker.laws.decoding.expected import NUM_TOP_LOGPROBS, ExpectedOutput
from mtpcheck._internal.worker.laws.decoding.violation import Violation
from mtpcheck._internal.worker.laws.distribution import adjust_logits, log_softmax


class OracleDrafts:
    """The right drafts of one request, whose right output tokens are `tokens`."""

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

    def logprobs(self) -> list[Logprob]:
        """Return the draft logprobs that the request should get."""
        entries = []
        for row in log_softmax(self._first_draft_logits()):
            best = np.argsort(-row)[:NUM_TOP_LOGPROBS]
            entries.append(Logprob(int(best[0]), row[best[0]], 1, (*best.tolist(),), (*row[best],)))
        return entries

    def check(self, proposal: Proposal, count: Count) -> Violation | None:
        """Check the drafts of a greedy request. A scripted draft is the law's, and not counted."""
        generated, drafts = len(proposal.tokens), proposal.drafts
        script = [*self._expected.script[generated:], *[NO_TOKEN] * len(drafts)][: len(drafts)]
        margins, tolerance = proposal.step.logit_margins, self._capabilities.tolerance
        raw = logits = np.empty(0)
        if margins or NO_TOKEN in script:
            raw, logits = self._logits(proposal)
        for place, (draft, scripted) in enumerate(zip(drafts, script, strict=True)):
            if scripted == NO_TOKEN:
                row = logits[place]
                margin = row.max() - row[draft] if 0 <= draft < len(row) else np.inf
                if not margin < tolerance:
                    return proposal.wrong_draft(place, int(row.argmax()), "a clean cache", margin)
                count.judged += 1
            elif draft != scripted:
                return proposal.wrong_draft(place, scripted, "the script")
            if margins:
                second, best = np.sort(raw[place])[-2:].tolist()
                if not abs(margins[place] - (best - second)) <= MARGIN_TOLERANCES * tolerance:
                    return proposal.wrong_margin(place, best - second, "a clean cache")
        return None

    def _first_draft_logits(self) -> Array:
        """Row i has the logits of the first draft after output token i."""
        logits = self._clean_logits(self._settings, self._prompt + self._tokens, [])
        return logits[len(self._prompt) - 1 :]

    def _logits(self, proposal: Proposal) -> tuple[Array, Array]:
        """Return each draft's right logits, before and after the request's parameters apply."""
        generated, vocabulary = len(proposal.tokens), self._capabilities.vocab_size
        drafts = [draft % vocabulary for draft in proposal.drafts]
        if len(drafts) == 1:
            logits = self._first_draft_logits()[generated - 1 : generated]
        else:
            tokens = [*self._prompt, *proposal.tokens]
            logits = self._clean_logits(self._settings, tokens, drafts[:-1])[-len(drafts) :]
        return logits, self._apply_params(logits, proposal.tokens, drafts)

    def _apply_params(self, logits: Array, tokens: Sequence[int], drafts: list[int]) -> Array:
        if not self._capabilities.applies_params_to_drafts:
            return logits
        histories = [[*tokens, *drafts[:place]] for place in range(len(logits))]
        counts = np.stack([np.bincount(seen, minlength=logits.shape[1]) for seen in histories])
        eos = self._capabilities.eos_token_ids
        return adjust_logits(logits, counts, self._prompt, self._expected.params, eos)
