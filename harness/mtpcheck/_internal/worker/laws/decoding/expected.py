"""Works out what a request must generate, by running it alone on the plainest engine."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from mtpcheck._internal.results.outputs import NO_TOKEN, Output
from mtpcheck._internal.scenarios.decoding import Request, Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines.generation import DecodingDriver
from mtpcheck._internal.worker.laws.decoding.serve import ServedRequest, serve
from mtpcheck._internal.worker.shared_cache import SharedCache

#: How many top logprobs a request gets when it runs alone. This is one more than any scenario asks
#: for, so that a tie for the last place can be seen.
NUM_TOP_LOGPROBS = 4


class End(NamedTuple):
    """The length at which an output must end, and the reason."""

    length: int
    finish_reason: str


class Solo(NamedTuple):
    """One request on an engine of its own."""

    settings: Settings
    prompt: tuple[int, ...]
    length: int
    params: Params

    def with_params(self, **changes: Any) -> "Solo":
        return self._replace(params=replace(self.params, **changes))


@dataclass(frozen=True)
class ExpectedOutput:
    """What one request of a scenario must generate."""

    request: Request
    #: The request's parameters, with the tokens of its stop condition filled in.
    params: Params
    #: The most output tokens that `max_tokens` and the model's length allow.
    limit: int
    #: The output of the request alone. It ignores stops, and may go a few tokens past `limit`.
    alone: Output
    #: The scripted drafts, as `EngineSession.add` takes them.
    script: list[int]
    #: Once the request has more output tokens than this, the engine need not verify drafts.
    drafts_until: int
    #: The run that gave `alone`.
    solo: Solo


class SoloRuns:
    """Runs requests alone, and caches their outputs for all workers."""

    def __init__(self, driver: DecodingDriver, cache: SharedCache) -> None:
        self._driver, self._cache = driver, cache

    def expected_for(self, request: Request, settings: Settings) -> ExpectedOutput:
        """Work out what the request must generate in an engine with these settings."""
        capabilities = self._driver.capabilities
        limit = request.max_tokens
        if settings.max_len:
            limit = min(limit, settings.max_len - len(request.prompt))
        speculates = bool(settings.drafts) or capabilities.always_speculates
        params = _valid_params(request, speculates)
        # Which random numbers rejection sampling uses depends on the drafts. A seed therefore fixes
        # the output only for one drafter and one number of drafts.
        plain = Settings()
        if params.temperature:
            plain = Settings(drafts=settings.drafts, mtp_layers=settings.mtp_layers)
        # Rounding up to a multiple of 4 lets many requests share one cached run.
        length = 4 * math.ceil((max(request.max_tokens, request.stop_at + 1) + 1) / 4)
        unstopped = replace(params, ignore_eos=True, stop_sequences=())
        solo = Solo(plain, request.prompt, length, unstopped)
        solo = solo.with_params(logprobs=NUM_TOP_LOGPROBS, draft_logprobs=None)
        alone = self.run(solo).output
        end = request.stop_at + 1
        if request.stop == "sequence":
            own = tuple(alone.tokens[max(end - 2, 0) : end])
            params = replace(params, stop_sequences=(*params.stop_sequences, own))
        elif request.stop == "token":
            params = replace(params, stop_token_ids=tuple(alone.tokens[end - 1 : end]))
            if params.min_tokens:  # This bans the stop token at first, and so changes the output.
                solo = solo.with_params(stop_token_ids=params.stop_token_ids)
        if params.temperature and speculates and capabilities.stops_drafting_near_limit:
            # Such an engine samples its last tokens without drafts, so they depend on the limit.
            solo = solo._replace(length=limit)
        alone = self.run(solo).output
        accept = () if params.temperature else request.accept
        script = _script_drafts(alone.tokens, accept, settings.drafts, capabilities.vocab_size)
        drafts_until = limit - settings.drafts if capabilities.stops_drafting_near_limit else limit
        return ExpectedOutput(request, params, limit, alone, script, drafts_until, solo)

    def draft_logprobs(self, expected: ExpectedOutput, settings: Settings) -> Output:
        """Run the request alone with the same number of drafts, and ask for its draft logprobs."""
        plain = Settings(drafts=settings.drafts, mtp_layers=settings.mtp_layers)
        solo = Solo(plain, expected.request.prompt, expected.limit, expected.params)
        top = NUM_TOP_LOGPROBS
        return self.run(solo.with_params(logprobs=top, draft_logprobs=top)).output

    def run(self, solo: Solo) -> ServedRequest:
        def compute() -> ServedRequest:
            request = Request(solo.prompt, solo.length, solo.params)
            return serve(self._driver, solo.settings, {"A": request}).request("A")

        return self._cache.get(("alone", solo), compute)

    def run_nudged(self, solo: Solo) -> Iterator[ServedRequest]:
        """Run a seeded request at temperatures that differ from its own as little as rounding does.

        Only a draw that lies at the boundary between two tokens then comes out differently.
        """
        tolerance = self._driver.capabilities.tolerance
        for nudge in (tolerance, -tolerance, tolerance / 10, -tolerance / 10):
            yield self.run(solo.with_params(temperature=solo.params.temperature * (1 + nudge)))


def _valid_params(request: Request, speculates: bool) -> Params:
    """Return the request's parameters, made consistent with the rest of the scenario.

    Shrinking resets one setting at a time, which can leave a combination that engines reject.
    """
    params = request.params
    return replace(
        params,
        min_tokens=min(params.min_tokens, request.max_tokens),
        draft_logprobs=params.draft_logprobs if speculates else None,
        seed=(params.seed or 0) if params.temperature else None,
    )


def expected_end(tokens: Sequence[int], expected: ExpectedOutput, eos: Sequence[int]) -> End:
    """Say where an output that begins with these tokens must end, and why."""
    params = expected.params
    stop_tokens = {*params.stop_token_ids, *(() if params.ignore_eos else eos)}
    for end in range(params.min_tokens + 1, min(len(tokens), expected.limit) + 1):
        sequences = (tuple(tokens[:end][-len(stop) :]) == stop for stop in params.stop_sequences)
        if tokens[end - 1] in stop_tokens or any(sequences):
            return End(end, "stop")
    return End(expected.limit, "length")


def _script_drafts(
    tokens: list[int], accept: Sequence[int], drafts: int, vocab_size: int
) -> list[int]:
    """Script drafts so that each round has the next count in `accept` right, and then one wrong."""
    if not accept:
        return []
    script, index, round_number = [NO_TOKEN, *tokens[1:]], 1, 0
    while index < len(script):
        accepted = min(accept[round_number % len(accept)], drafts)
        if accepted < drafts and index + accepted < len(script):
            script[index + accepted] = (script[index + accepted] + 1) % vocab_size
        index, round_number = index + accepted + 1, round_number + 1
    return script
