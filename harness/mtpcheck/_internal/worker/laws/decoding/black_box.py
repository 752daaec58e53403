"""The `decoding` law for an engine that only takes whole requests, such as a server.

The law cannot script such an engine's drafts or look into its steps, so it checks the responses.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from mtpcheck._internal.results.judgement import Count
from mtpcheck._internal.results.outputs import Logprob
from mtpcheck._internal.scenarios.decoding import Settings
from mtpcheck._internal.worker.engines.protocol import UnsupportedError
from mtpcheck._internal.worker.laws.decoding.law import DecodingLaw
from mtpcheck._internal.worker.laws.decoding.outputs import check_end
from mtpcheck._internal.worker.laws.decoding.serve import ServedRequest
from mtpcheck._internal.worker.laws.decoding.tokens import TokenMatch, common_length
from mtpcheck._internal.worker.laws.decoding.violation import OutputLocation, Violation


class BlackBoxDecodingLaw(DecodingLaw):
    def _out_of_reach(self) -> list[str]:
        by_reason: dict[str, list[str]] = {}
        for name, reason in self.capabilities.unsupported.items():
            by_reason.setdefault(reason, []).append(name)
        return [f"{', '.join(names)}: {reason}" for reason, names in by_reason.items()]

    def _violations(
        self, served: ServedRequest, match: TokenMatch, settings: Settings, drafts: Count
    ) -> Iterator[Violation]:
        capabilities, output, expected = self.capabilities, served.output, match.expected
        if match.violation:
            yield match.violation
        # An engine that cannot ignore the model's end token may have stopped there. That is
        # plausible if the request stops there alone too, or if it has diverged.
        plausible = match.length < len(output.tokens) or output.tokens == expected.alone.tokens
        plausible &= len(output.tokens) <= expected.limit
        if not (capabilities.cannot_ignore_eos and output.finish_reason == "stop" and plausible):
            yield from check_end(served, expected, capabilities.eos_token_ids)
        alone = expected.alone.logprobs
        yield from self._compare_logprobs(served, match, "logprobs", alone, match.length)
        if expected.params.draft_logprobs is not None:
            yield from self._check_draft_logprobs(served, match, settings)
        if settings.drafts and not served.interrupted:
            yield from _check_rounds(served, match.length)

    def _compare_logprobs(
        self,
        served: ServedRequest,
        match: TokenMatch,
        field: str,
        wanted: list[Logprob],
        length: int,
    ) -> Iterable[Violation]:
        """Compare logprobs that have no ranks, by giving each entry the rank that is expected."""
        entries = getattr(served.output, field)
        ranked = [
            replace(entry, rank=_rank_of(right))
            for entry, right in zip(entries, wanted, strict=False)
        ]
        output = replace(served.output, **{field: ranked + entries[len(wanted) :]})
        served = replace(served, output=output)
        return super()._compare_logprobs(served, match, field, wanted, length)


def _rank_of(entry: Logprob) -> int:
    return 1 + sum(logprob > entry.logprob for logprob in entry.top_logprobs)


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
