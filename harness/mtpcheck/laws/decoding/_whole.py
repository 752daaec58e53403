"""The law for an engine that takes whole requests: it has no steps to script or to look into."""

from collections.abc import Sequence
from dataclasses import replace

from mtpcheck.backends._base import UnsupportedError
from mtpcheck.backends._plugged import WholeRequests
from mtpcheck.backends._serving import Output, Turn
from mtpcheck.laws._base import Judgement, Reach
from mtpcheck.laws.decoding._breach import BreachError
from mtpcheck.laws.decoding._expected import Expected
from mtpcheck.laws.decoding._law import DecodingLaw
from mtpcheck.laws.decoding._outputs import check_end, check_logprobs, check_tokens
from mtpcheck.laws.decoding._serve import Served
from mtpcheck.scenarios._decoding import DecodingScenario, Request, Settings
from mtpcheck.scenarios._params import Params

_STOPS = {"token": "stop_token_ids", "sequence": "stop_sequences"}


class WholeDecodingLaw(DecodingLaw):
    _driver: WholeRequests

    def reach(self) -> Reach:
        reach = super().reach()
        features = reach.choices["features"]
        # The plan reads every feature, and one with a single value asks for no further mix.
        reach.choices["features"] = {
            name: values if name in ("drafts", "logprobs") else [0]
            for name, values in features.items()
        }
        reach.choices["exact"] = False  # no seeded requests
        return reach

    def judge(self, scenario: DecodingScenario) -> Judgement:
        requests = tuple(map(self._possible, scenario.requests))
        judgement = super().judge(DecodingScenario(Settings(scenario.settings.drafts), requests))
        judgement.mix = dict.fromkeys(self.reach().choices["features"], 0) | judgement.mix
        return judgement

    def _possible(self, request: Request) -> Request:
        """Less what the backend cannot do. Shrinking drops that from a witness too."""
        supports = self._driver.supports
        params = Params(**{name: getattr(request.params, name) for name in supports})
        plain = Request(request.prompt, request.max_tokens, params)
        if _STOPS.get(request.stop) in supports:
            return replace(plain, stop=request.stop, stop_at=request.stop_at)
        return plain

    def _check_requests(
        self, served: Served, expected: dict[str, Expected], settings: Settings
    ) -> None:
        driver, outputs = self._driver, served.outputs
        agreed = [n for n in outputs if check_tokens(n, outputs[n], expected[n], driver)]
        for name, output in outputs.items():
            check_end(name, output, expected[name], driver.eos, aborted=False)
        for name in agreed:
            output, top = outputs[name], expected[name].params.logprobs
            asked = expected[name].alone.logprobs[: len(output.tokens)] if top is not None else []
            check_logprobs(name, "logprobs", output.logprobs, asked, top or 0, driver.tolerance)
            if settings.drafts:
                turns = [t for step in served.steps for t in step.turns if t.request == name]
                _check_rounds(name, turns, output)


def _check_rounds(name: str, turns: Sequence[Turn], output: Output) -> None:
    """Exactly the drafts that the output bears out are accepted. The end may cut the last round."""
    if sum(len(turn.new_tokens) for turn in turns) != len(output.tokens):
        raise UnsupportedError("the backend's rounds do not add up to its tokens")
    done = 0
    for turn in turns:
        ahead = output.tokens[done : done + len(turn.verified)]
        right = [*(a == b for a, b in zip(turn.verified, ahead, strict=False)), False].index(False)
        last = done + len(turn.new_tokens) == len(output.tokens)
        if turn.accepted != right and not (last and right >= len(turn.new_tokens)):
            message = (
                f"With {done} tokens out, request {name}'s 'num_accepted' is wrong for the drafts "
                f"{turn.verified}, where the target has {ahead}."
            )
            raise BreachError("wrong-acceptance", "num_accepted", message, right, turn.accepted)
        done += len(turn.new_tokens)
