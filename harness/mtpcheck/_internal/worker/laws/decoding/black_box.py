"""The law for an engine that takes whole requests: it has no steps to script or to look into."""

from collections.abc import Sequence
from dataclasses import replace

from mtpcheck._internal.results.outputs import Logprob, Output, RequestStep
from mtpcheck._internal.scenarios.decoding import Settings
from mtpcheck._internal.worker.engines.protocol import UnsupportedError
from mtpcheck._internal.worker.laws.decoding.breach import BreachError
from mtpcheck._internal.worker.laws.decoding.expected import Expected
from mtpcheck._internal.worker.laws.decoding.law import DecodingLaw
from mtpcheck._internal.worker.laws.decoding.outputs import check_end, check_logprobs, check_tokens
from mtpcheck._internal.worker.laws.decoding.serve import Served


class BlackBoxDecodingLaw(DecodingLaw):
    def _out_of_reach(self) -> list[str]:
        by_reason: dict[str, list[str]] = {}
        for name, why in self._driver.capabilities.unsupported.items():
            by_reason.setdefault(why, []).append(name)
        return [f"{', '.join(names)}: {why}" for why, names in by_reason.items()]

    def _check_requests(
        self, served: Served, expected: dict[str, Expected], settings: Settings
    ) -> None:
        driver, outputs = self._driver, served.outputs
        agreed = [n for n in outputs if check_tokens(n, outputs[n], expected[n], driver)]
        for name, output in outputs.items():
            as_alone = name not in agreed or output.tokens == expected[name].alone.tokens
            if (
                driver.capabilities.cannot_ignore_eos
                and output.finish_reason == "stop"
                and as_alone
            ):
                continue
            check_end(
                name, output, expected[name], driver.capabilities.eos_token_ids, aborted=False
            )
        for name in agreed:
            output, params = outputs[name], expected[name].params
            asked = expected[name].alone.logprobs if params.logprobs is not None else []
            self._check_logprobs(name, "logprobs", output, asked, params.logprobs or 0)
            if params.draft_logprobs is not None:
                asked = self._expectations.draft_logprobs(expected[name], settings)
                self._check_logprobs(name, "draft_logprobs", output, asked, params.draft_logprobs)
            if settings.drafts:
                request_steps = [
                    t for step in served.steps for t in step.request_steps if t.request == name
                ]
                _check_rounds(name, request_steps, output)

    def _check_logprobs(
        self, name: str, field: str, output: Output, alone: list[Logprob], top: int
    ) -> None:
        """Such an engine gives no ranks, so each entry gets the one that is expected."""
        entries, asked = getattr(output, field), alone[: len(output.tokens)]
        got = [replace(a, rank=b.rank) for a, b in zip(entries, asked, strict=False)]
        check_logprobs(
            name,
            field,
            got + entries[len(asked) :],
            asked,
            top,
            self._driver.capabilities.tolerance,
        )


def _check_rounds(name: str, request_steps: Sequence[RequestStep], output: Output) -> None:
    """Exactly the drafts that the output bears out are accepted. The end may cut the last round."""
    if sum(len(request_step.new_tokens) for request_step in request_steps) != len(output.tokens):
        raise UnsupportedError("the backend's rounds do not add up to its tokens")
    done = 0
    for request_step in request_steps:
        ahead = output.tokens[done : done + len(request_step.verified)]
        right = [
            *(a == b for a, b in zip(request_step.verified, ahead, strict=False)),
            False,
        ].index(False)
        last = done + len(request_step.new_tokens) == len(output.tokens)
        if request_step.accepted != right and not (last and right >= len(request_step.new_tokens)):
            message = (
                f"At output {done}, request {name}'s 'num_accepted' is wrong for the drafts "
                f"{request_step.verified}, where the target has {ahead}."
            )
            raise BreachError(
                "wrong-acceptance", "num_accepted", message, right, request_step.accepted
            )
        done += len(request_step.new_tokens)
