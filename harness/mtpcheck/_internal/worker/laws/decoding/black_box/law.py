"""Judges an engine's responses. The law cannot script its drafts or look into its steps."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from mtpcheck._internal.results.judgement import Count, Coverage, Judgement
from mtpcheck._internal.results.model import Note
from mtpcheck._internal.results.outputs import Logprob
from mtpcheck._internal.results.top_logprobs import have_whole_tops
from mtpcheck._internal.scenarios.capabilities import EXACT_TOLERANCE
from mtpcheck._internal.scenarios.decoding import Settings
from mtpcheck._internal.scenarios.precision import usual_noise_limit
from mtpcheck._internal.worker.engines.black_box import BlackBoxDriver
from mtpcheck._internal.worker.engines.generation import DecodingDriver
from mtpcheck._internal.worker.engines.protocol import UnsupportedError
from mtpcheck._internal.worker.laws.decoding.black_box.noise import check_noise, doubt_noise
from mtpcheck._internal.worker.laws.decoding.black_box.own_logprobs import (
    check_choices,
    check_distributions,
)
from mtpcheck._internal.worker.laws.decoding.black_box.probes import Probes
from mtpcheck._internal.worker.laws.decoding.black_box.restarts import Restarts
from mtpcheck._internal.worker.laws.decoding.expected import ExpectedOutput, expected_end
from mtpcheck._internal.worker.laws.decoding.law import DecodingLaw
from mtpcheck._internal.worker.laws.decoding.outputs import check_end
from mtpcheck._internal.worker.laws.decoding.serve import ServedRequest
from mtpcheck._internal.worker.laws.decoding.tokens import (
    AFTER_PENALISED_TOKEN,
    TokenMatch,
    adjusts_logits,
    common_length,
)
from mtpcheck._internal.worker.laws.decoding.violation import OutputLocation, Violation
from mtpcheck._internal.worker.laws.engine_package import EnginePackage
from mtpcheck._internal.worker.shared_cache import SharedCache
from mtpcheck._internal.worker.trace import TRACE

_ACCEPTED_AND_REJECTED = ("an accepted draft", "a rejected draft")

_AFTER_SHARED_TEXT = "after a token whose rivals share a text, which may hide a near tie"


class BlackBoxDecodingLaw(DecodingLaw):
    def __init__(self, driver: DecodingDriver, cache: SharedCache, package: EnginePackage) -> None:
        super().__init__(driver, cache, package)
        assert isinstance(driver, BlackBoxDriver)
        self._black_box, self._tolerance = driver, self.capabilities.tolerance
        self._probes = Probes(self._solo_runs, self.capabilities)
        self._restarts = Restarts(self._solo_runs, self._tolerance)

    def coverage(self) -> Coverage:
        coverage, driver, tolerance = super().coverage(), self._black_box, self._tolerance
        if driver.counted_draft:
            coverage.required = [driver.counted_draft, *_ACCEPTED_AND_REJECTED]
        text = f"{tolerance:g}"
        if (usual := usual_noise_limit(tolerance)) < tolerance:
            text += f" at a few tokens and {usual:g} at the rest"
        coverage.notes += [Note("tolerance", f"{text}, {driver.tolerance_source}"), *driver.notes]
        return coverage

    def _out_of_reach(self) -> list[str]:
        lines = super()._out_of_reach()
        if self._tolerance > EXACT_TOLERANCE and "seed" not in self.capabilities.unsupported:
            lines.append("seeded requests: with this much noise, a seed does not fix the tokens")
        return lines

    def _play(
        self, settings: Settings, expected: Mapping[str, ExpectedOutput], judgement: Judgement
    ) -> None:
        super()._play(settings, expected, judgement)
        counted_draft = self._black_box.counted_draft
        if counted_draft and any(name in judgement.judged for name in _ACCEPTED_AND_REJECTED):
            judgement.judged.append(counted_draft)
        TRACE.doubts.update(self._probes.doubts)

    def _match_tokens(
        self, served: ServedRequest, expected: ExpectedOutput, settings: Settings, count: Count
    ) -> TokenMatch:
        """Match the tokens. A rival that is known only by its text may have won a near tie."""
        match = super()._match_tokens(served, expected, settings, count)
        at_fault = match.expected.alone.logprobs[match.length : match.length + 1]
        if match.violation and self._tolerance > EXACT_TOLERANCE and not have_whole_tops(*at_fault):
            count.skipped = {_AFTER_SHARED_TEXT: len(served.output.tokens) - count.judged}
            return replace(match, violation=None, reason=_AFTER_SHARED_TEXT)
        named = match.violation and _with_rival_named(match, served.output.tokens)
        if not named:
            return match
        if self._tolerance > EXACT_TOLERANCE and adjusts_logits(expected.params):
            # Without its id, nothing tells which of the rivals a penalty applies to.
            count.skipped = {AFTER_PENALISED_TOKEN: len(served.output.tokens) - count.judged}
            return replace(match, violation=None, reason=AFTER_PENALISED_TOKEN)
        recount = Count()
        retried = self._match_tokens(served, named, settings, recount)
        if retried.violation and retried.length == match.length:
            return match
        count.judged, count.skipped = recount.judged, recount.skipped
        return retried

    def _violations(
        self, served: ServedRequest, match: TokenMatch, settings: Settings, drafts: Count
    ) -> Iterator[Violation]:
        name, expected = served.name, match.expected
        yield from self._check_own_logprobs(served, expected)
        if match.violation:
            yield match.violation
        yield from self._check_end(served, match)
        yield from self._check_target_logprobs(served, match)
        entries, alone = served.output.logprobs[: match.length], expected.alone.logprobs
        yield from check_noise(name, entries, alone, self._tolerance, "that it gets alone")
        if _is_plain_greedy(expected):
            # After a near tie, `alone` has the request's token, which lies below the best one.
            margins = [max(e.top_logprobs, default=e.logprob) - e.logprob for e in alone]
            if max(margins, default=0) > usual_noise_limit(self._tolerance):
                doubt_noise(self._tolerance)
            if self.capabilities.always_speculates:
                prompt, first_run = expected.request.prompt, self._solo_runs.run(expected.solo)
                yield from self._restarts.check_last_tokens(name, prompt, first_run.output)
        if expected.params.draft_logprobs is not None:
            yield from self._check_draft_logprobs(served, match, settings)
        if settings.drafts and not served.interrupted:
            yield from _check_rounds(served, match.length)

    def _check_own_logprobs(
        self, served: ServedRequest, expected: ExpectedOutput
    ) -> Iterator[Violation]:
        """Check the request's output, and also its run alone, which always has top logprobs."""

        def unadjusted(tokens: Sequence[int]) -> Logprob | None:
            return next(iter(self._restarts.after(expected.request.prompt, tokens).logprobs), None)

        name, tolerance = served.name, self._tolerance
        for output in (served.output, self._solo_runs.run(expected.solo).output):
            yield from check_distributions(name, "logprobs", output.logprobs, tolerance)
            yield from check_distributions(name, "draft_logprobs", output.draft_logprobs, tolerance)
            yield from check_choices(name, output, expected, tolerance, unadjusted)

    def _check_end(self, served: ServedRequest, match: TokenMatch) -> Iterator[Violation]:
        """Check the output's end. Some servers cannot ignore the model's own end token."""
        name, output, expected = served.name, served.output, match.expected
        eos, alone = self.capabilities.eos_token_ids, expected.alone
        due = expected_end(output.tokens, expected, eos).length
        may_stop = self.capabilities.cannot_ignore_eos
        # In 16 bits, an end token that is not shown may have won a near tie.
        may_tie = may_stop and self._tolerance > EXACT_TOLERANCE
        if match.length == len(alone.tokens) < min(len(output.tokens), due) and not may_tie:
            message = f"Request {name} ends after {match.length} tokens only when it is alone."
            location = OutputLocation(name, match.length)
            yield Violation("wrong-end", "token_ids", message, due, match.length, location)
        if not (may_stop and output.finish_reason == "stop") or len(output.tokens) > due:
            yield from check_end(served, expected, eos)
        elif len(output.tokens) < due and not self._is_real_stop(output.tokens, expected):
            message = (
                f"Request {name} stops after {len(output.tokens)} of {due} tokens, "
                "and the model does not end its output there."
            )
            location = OutputLocation(name, len(output.tokens))
            yield Violation(
                "wrong-end", "token_ids", message, f"length {due}", output.tokens, location
            )

    def _is_real_stop(self, tokens: list[int], expected: ExpectedOutput) -> bool:
        if _is_plain_greedy(expected):
            ordinary = self._probes.ordinary_tokens
            return self._restarts.confirm_stop(expected.request.prompt, tokens, ordinary)
        # A longer prompt would change the penalties and the random numbers. So the request must
        # stop there alone too, unless it has diverged at a near tie.
        alone = self._solo_runs.run(expected.solo).output.tokens
        return tokens == alone or common_length(tokens, alone) < min(len(tokens), len(alone))

    def _compare_logprobs(
        self,
        served: ServedRequest,
        match: TokenMatch,
        field: str,
        wanted: list[Logprob],
        length: int,
    ) -> Iterable[Violation]:
        """Compare logprobs that have no ranks, and that may name tokens only by their text."""
        entries, top = getattr(served.output, field), getattr(match.expected.params, field) or 0
        completed = [
            _completed(entry, right, top, self._tolerance)
            for entry, right in zip(entries, wanted, strict=False)
        ]
        output = replace(served.output, **{field: completed + entries[len(wanted) :]})
        served = replace(served, output=output)
        return super()._compare_logprobs(served, match, field, wanted, length)


def _is_plain_greedy(expected: ExpectedOutput) -> bool:
    return not (expected.params.temperature or adjusts_logits(expected.params))


def _with_rival_named(match: TokenMatch, tokens: Sequence[int]) -> ExpectedOutput | None:
    """Take the likeliest token that has no id to be the one at which the outputs differ."""
    alone, index = match.expected.alone, match.length
    top = list(alone.logprobs[index].top_tokens) if index < len(alone.logprobs) else []
    unnamed = [place for place, token in enumerate(top) if token < 0]
    if not unnamed or tokens[index] in top:
        return None
    top[unnamed[0]] = tokens[index]
    logprobs = list(alone.logprobs)
    logprobs[index] = replace(logprobs[index], top_tokens=tuple(top))
    return replace(match.expected, alone=replace(alone, logprobs=logprobs))


def _completed(entry: Logprob, right: Logprob, count: int, tolerance: float) -> Logprob:
    """Give an entry the rank that is expected.

    If either list of top logprobs may have a gap, the entry takes all `count` of them from `right`,
    and only its own value is judged.

    A server may give an id only to the token that it chose, and know the others by their text.
    After a near tie, each entry then has an id for a token that the other knows by its text.
    Nothing tells which text that is, so the values are judged and the tokens are not.
    """
    rank = 1 + sum(logprob > right.logprob for logprob in right.top_logprobs)
    right_tokens = right.top_tokens[:count]
    if not have_whole_tops(entry, right):
        values = right.top_logprobs[:count]
        return replace(entry, rank=rank, top_tokens=right_tokens, top_logprobs=values)
    has_texts = min((*entry.top_tokens, *right.top_tokens), default=0) < 0
    has_other_id = any(token >= 0 and token != entry.token for token in right.top_tokens)
    if has_texts and has_other_id and right.top_logprobs[0] - right.logprob < tolerance:
        return replace(entry, rank=rank, top_tokens=right_tokens)
    return replace(entry, rank=rank)


def _check_rounds(served: ServedRequest, right_tokens: int) -> Iterator[Violation]:
    """Check that exactly the drafts that match the output were accepted.

    The end of the request may cut its last round short.
    """
    name, tokens = served.name, served.output.tokens
    if sum(len(step.new_tokens) for step in served.steps) != len(tokens):
        raise UnsupportedError("the backend's rounds do not add up to its tokens")
    generated = 0
    for step in served.steps:
        if generated + len(step.new_tokens) > right_tokens:
            return
        target_tokens = tokens[generated : generated + len(step.verified)]
        correct = common_length(step.verified, target_tokens)
        is_last_step = generated + len(step.new_tokens) == len(tokens)
        if step.accepted != correct and not (is_last_step and correct >= len(step.new_tokens)):
            message = (
                f"At output {generated}, request {name}'s 'num_accepted' is wrong for the drafts "
                f"{step.verified}, where the target has {target_tokens}."
            )
            location = OutputLocation(name, round_start=generated)
            yield Violation(
                "wrong-acceptance", "num_accepted", message, correct, step.accepted, location
            )
        generated += len(step.new_tokens)
