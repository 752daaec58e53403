"""What a request must get: the output that it has alone, on the plainest engine."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from mtpcheck._internal.results.outputs import NO_TOKEN, Logprob, Output
from mtpcheck._internal.scenarios.decoding import Request, Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines.generation import DecodingDriver
from mtpcheck._internal.worker.laws.decoding.serve import serve_alone
from mtpcheck._internal.worker.shared_cache import SharedCache

TOP = 4  # one more than any scenario asks for, so that a tie at the last place shows


@dataclass(frozen=True)
class Expected:
    request: Request
    params: Params  # with the request's stop spelled out
    limit: int  # of output tokens
    alone: Output  # as if nothing stopped it, for a few tokens past its limit if it may
    script: list[int]
    #: With more tokens out than this, the engine rightly verifies no drafts.
    drafts_until: int


class Expectations:
    def __init__(self, driver: DecodingDriver, cache: SharedCache) -> None:
        self._driver, self._cache = driver, cache

    def of(self, request: Request, settings: Settings) -> Expected:
        limit = request.max_tokens
        if settings.max_len:
            limit = min(limit, settings.max_len - len(request.prompt))
        drafts = bool(settings.drafts) or self._driver.capabilities.always_speculates
        params = _possible(request, drafts)
        # Rejection sampling spends its random numbers by the drafts, so a seed fixes the output
        # only for one drafter and one draft length.
        plain = Settings()
        if params.temperature:
            plain = Settings(drafts=settings.drafts, mtp_layers=settings.mtp_layers)
        length = 4 * -(-(max(request.max_tokens, request.stop_at + 1) + 1) // 4)  # shared by many
        endless = replace(params, ignore_eos=True, logprobs=TOP, draft_logprobs=None)
        alone = self._alone(plain, request.prompt, length, endless)
        end = request.stop_at + 1
        if request.stop == "sequence":
            params = replace(params, stop_sequences=(tuple(alone.tokens[max(end - 2, 0) : end]),))
        elif request.stop == "token":
            params = replace(params, stop_token_ids=tuple(alone.tokens[end - 1 : end]))
            if params.min_tokens:  # which bans the stop token, and so changes the output
                endless = replace(endless, stop_token_ids=params.stop_token_ids)
                alone = self._alone(plain, request.prompt, length, endless)
        if params.temperature and drafts and self._driver.capabilities.stops_drafting_near_limit:
            # The limit then moves the last draws too.
            alone = self._alone(plain, request.prompt, limit, endless)
        accept = () if params.temperature else request.accept
        script = _script(
            alone.tokens, accept, settings.drafts, self._driver.capabilities.vocab_size
        )
        until = limit - settings.drafts * self._driver.capabilities.stops_drafting_near_limit
        return Expected(request, params, limit, alone, script, until)

    def draft_logprobs(self, expected: Expected, settings: Settings) -> list[Logprob]:
        """Those that the request gets alone, with as many drafts."""
        plain = Settings(drafts=settings.drafts, mtp_layers=settings.mtp_layers)
        params = replace(expected.params, logprobs=TOP, draft_logprobs=TOP)
        return self._alone(plain, expected.request.prompt, expected.limit, params).draft_logprobs

    def _alone(
        self, settings: Settings, prompt: tuple[int, ...], length: int, params: Params
    ) -> Output:
        request = (settings, prompt, length, params)
        return self._cache.get(("alone", request), lambda: serve_alone(self._driver, *request))


def _possible(request: Request, drafts: bool) -> Params:
    """A request's parameters, less what cannot be. Shrinking drops settings one by one."""
    params = request.params
    return replace(
        params,
        min_tokens=min(params.min_tokens, request.max_tokens),
        draft_logprobs=params.draft_logprobs if drafts else None,
        seed=params.seed or 0 if params.temperature else None,
    )


def proper_end(tokens: Sequence[int], expected: Expected, eos: Sequence[int]) -> tuple[int, str]:
    """Where an output that begins with these tokens must end, and why."""
    params = expected.params
    singles = {*params.stop_token_ids, *(() if params.ignore_eos else eos)}
    for end in range(params.min_tokens + 1, min(len(tokens), expected.limit) + 1):
        sequences = (tuple(tokens[:end][-len(stop) :]) == stop for stop in params.stop_sequences)
        if tokens[end - 1] in singles or any(sequences):
            return end, "stop"
    return expected.limit, "length"


def _script(tokens: list[int], accept: Sequence[int], drafts: int, vocab_size: int) -> list[int]:
    """Drafts that are right for so many places, step after step, and then wrong once."""
    if not accept:
        return []
    script, at, round_number = [NO_TOKEN, *tokens[1:]], 1, 0
    while at < len(script):
        right = min(accept[round_number % len(accept)], drafts)
        if right < drafts and at + right < len(script):
            script[at + right] = (script[at + right] + 1) % vocab_size
        at, round_number = at + right + 1, round_number + 1
    return script
