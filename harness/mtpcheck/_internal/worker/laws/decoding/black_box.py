"""The `decoding` law for an engine that only takes whole requests, such as a server.

The law cannot script such an engine's drafts or look into its steps, so it checks the responses.
"""

from collections.abc import Sequence
from dataclasses import replace

from mtpcheck._internal.results.outputs import Logprob, Output, RequestStep
from mtpcheck._internal.scenarios.decoding import Settings
from mtpcheck._internal.worker.engines.protocol import UnsupportedError
from mtpcheck._internal.worker.laws.decoding.drafts import count_correct_drafts
from mtpcheck._internal.worker.laws.decoding.expected import ExpectedOutput
from mtpcheck._internal.worker.laws.decoding.law import DecodingLaw
from mtpcheck._internal.worker.laws.decoding.outputs import check_end, check_logprobs, check_tokens
from mtpcheck._internal.worker.laws.decoding.serve import ServeResult
from mtpcheck._internal.worker.laws.decoding.violation import ViolationError


class BlackBoxDecodingLaw(DecodingLaw):
    def _out_of_reach(self) -> list[str]:
        by_reason: dict[str, list[str]] = {}
        for name, reason in self.capabilities.unsupported.items():
            by_reason.setdefault(reason, []).append(name)
        return [f"{', '.join(names)}: {reason}" for reason, names in by_reason.items()]

    def _check_requests(
        self, served: ServeResult, expected: dict[str, ExpectedOutput], settings: Settings
    ) -> None:
        capabilities, outputs = self.capabilities, served.outputs
        matching = [
            name
            for name, output in outputs.items()
            if check_tokens(name, output, expected[name], capabilities)
        ]
        for name, output in outputs.items():
            # An engine that cannot ignore the model's end token may have stopped there. That is
            # plausible if the request stops there alone too, or if it has diverged at a near tie.
            plausible = name not in matching or output.tokens == expected[name].alone.tokens
            if capabilities.cannot_ignore_eos and output.finish_reason == "stop" and plausible:
                continue
            check_end(name, output, expected[name], capabilities.eos_token_ids, aborted=False)
        for name in matching:
            output, params = outputs[name], expected[name].params
            wanted = expected[name].alone.logprobs if params.logprobs is not None else []
            self._check_unranked(name, "logprobs", output, wanted, params.logprobs or 0)
            if params.draft_logprobs is not None:
                wanted = self._solo_runs.draft_logprobs(expected[name], settings)
                self._check_unranked(name, "draft_logprobs", output, wanted, params.draft_logprobs)
            if settings.drafts:
                _check_rounds(name, served.steps_of(name), output)

    def _check_unranked(
        self, name: str, field: str, output: Output, alone: list[Logprob], top: int
    ) -> None:
        """Check logprobs that have no ranks, by giving each entry the rank that is expected."""
        entries, wanted = getattr(output, field), alone[: len(output.tokens)]
        ranked = [
            replace(entry, rank=wanted_entry.rank)
            for entry, wanted_entry in zip(entries, wanted, strict=False)
        ]
        ranked += entries[len(wanted) :]
        check_logprobs(name, field, ranked, wanted, top, self.capabilities.tolerance)


def _check_rounds(name: str, steps: Sequence[RequestStep], output: Output) -> None:
    """Check that exactly the drafts that match the output were accepted.

    The end of the request may cut its last round short.
    """
    if sum(len(step.new_tokens) for step in steps) != len(output.tokens):
        raise UnsupportedError("the backend's rounds do not add up to its tokens")
    generated = 0
    for step in steps:
        target_tokens = output.tokens[generated : generated + len(step.verified)]
        correct = count_correct_drafts(step.verified, target_tokens)
        is_last_step = generated + len(step.new_tokens) == len(output.tokens)
        if step.accepted != correct and not (is_last_step and correct >= len(step.new_tokens)):
            message = (
                f"At output {generated}, request {name}'s 'num_accepted' is wrong for the drafts "
                f"{step.verified}, where the target has {target_tokens}."
            )
            raise ViolationError(
                "wrong-acceptance", "num_accepted", message, correct, step.accepted
            )
        generated += len(step.new_tokens)
