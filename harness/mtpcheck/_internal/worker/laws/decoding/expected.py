"""Works out what a request must generate, by running it alone on the plainest engine."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import islice
from typing import Any, NamedTuple

from mtpcheck._internal.results.outputs import NO_TOKEN, Logprob, Output
from mtpcheck._internal.scenarios.decoding import Request, Settings
from mtpcheck._internal.scenarios.params import Params, changed, with_fields_reset
from mtpcheck._internal.scenarios.request_options import RequestOptions
from mtpcheck._internal.worker.engines.generation import DecodingDriver
from mtpcheck._internal.worker.engines.text_params import TextParams, has_grammar, is_constrained
from mtpcheck._internal.worker.engines.vocabulary import Vocabulary
from mtpcheck._internal.worker.laws.decoding.constraints import first_breach
from mtpcheck._internal.worker.laws.decoding.derive import with_constraints, with_output_options
from mtpcheck._internal.worker.laws.decoding.ends import reason_to_end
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

    def unconstrained(self) -> "Solo":
        """Return the same run with plain `Params`, which needs no tokenizer."""
        plain = {field.name: getattr(self.params, field.name) for field in fields(Params)}
        return self._replace(params=Params(**plain)).with_params(ignore_eos=True)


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
    #: For a request with options, the tokens that it generates alone without its constraints.
    unconstrained: list[int] = field(default_factory=list)

    @property
    def is_sampled(self) -> bool:
        return _is_sampled(self.request)


class SoloRuns:
    """Runs requests alone, and caches their outputs for all workers."""

    def __init__(self, driver: DecodingDriver, cache: SharedCache) -> None:
        self._driver, self._cache = driver, cache

    def vocabulary_for(self, requests: Sequence[Request], settings: Settings) -> Vocabulary:
        """Choose the tokenizer for a scenario's engine, and so the marker that ends reasoning."""
        capabilities = self._driver.capabilities
        usual = Vocabulary.of(capabilities.vocab_size, capabilities.eos_token_ids)
        if settings.reply_tag and requests and all(map(_has_only_a_budget, requests)):
            # A model that happens to end its own reasoning would make the engine expect the tag.
            solos = (self.run(self._solo_for(request, settings, usual)) for request in requests)
            taken = {token for solo in solos for token in solo.output.tokens} | {*usual.markers}
            end, tag = islice((t for t in range(1, usual.size) if t not in taken), 2)
            return replace(usual, reasoning_end=end, reply_tag=tag)
        for request in requests:
            if (index := request.options.reasoning_end) is not None:
                tokens = self.run(self._solo_for(request, settings, usual)).output.tokens
                return Vocabulary.of(usual.size, usual.eos_tokens, next(iter(tokens[index:]), None))
        return usual

    def expected_for(
        self, request: Request, settings: Settings, vocabulary: Vocabulary | None = None
    ) -> ExpectedOutput:
        """Work out what the request must generate in an engine with these settings."""
        capabilities, options = self._driver.capabilities, request.options
        vocabulary = vocabulary or self.vocabulary_for([request], settings)
        limit = request.max_tokens
        if settings.max_len:
            limit = min(limit, settings.max_len - len(request.prompt))
        solo = self._solo_for(request, settings, vocabulary)
        params = _valid_params(request, self._speculates(settings))
        request = replace(request, prompt=solo.prompt)
        if options != RequestOptions():
            solo, params = self._with_options(solo, params, options, vocabulary)
        solo, params = self._with_stop(solo, params, request)
        stops_drafting = capabilities.stops_drafting_near_limit
        if _is_sampled(request) and self._speculates(settings) and stops_drafting:
            # Such an engine samples its last tokens without drafts, so they depend on the limit.
            solo = solo._replace(length=limit)
        drafts_until = limit - settings.drafts if stops_drafting else limit
        alone = self.run(solo).output
        accept = () if _is_sampled(request) else request.accept
        script = _script_drafts(alone.tokens, accept, settings.drafts, capabilities.vocab_size)
        expected = ExpectedOutput(request, params, limit, alone, script, drafts_until, solo)
        return self._with_unconstrained(expected) if is_constrained(params) else expected

    def samples_of(self, name: str, first: ExpectedOutput) -> dict[str, ExpectedOutput]:
        """Name a request's samples "A", "A.1" and so on, and work out what each must generate."""
        params, count = first.params, first.request.options.samples
        if not (isinstance(params, TextParams) and first.is_sampled):
            return {name: first}
        params = replace(params, samples=count)
        samples = {name: replace(first, params=params)}
        for index in range(1, count):
            own = replace(params, seed=(params.seed or 0) + index, sample_index=index)
            solo = first.solo.with_params(seed=own.seed)
            alone = self.run(solo).output
            samples[f"{name}.{index}"] = replace(first, params=own, solo=solo, alone=alone)
        return samples

    def _speculates(self, settings: Settings) -> bool:
        return bool(settings.drafts) or self._driver.capabilities.always_speculates

    def _solo_for(self, request: Request, settings: Settings, vocabulary: Vocabulary) -> Solo:
        """Return the run of the request alone, with no stops and no options."""
        plain = Settings(processed_logprobs=settings.processed_logprobs)
        # Which random numbers rejection sampling uses depends on the drafts. A seed therefore fixes
        # the output only for one drafter, one number of drafts and one way to verify them.
        if _is_sampled(request):
            names = ("drafts", "mtp_layers", "sampled_drafts", "verifier")
            plain = replace(plain, **{name: getattr(settings, name) for name in names})
        prompt = request.prompt
        if request.options.reasons:
            prompt = (*prompt[:-1], vocabulary.reasoning_start)
        length = shared_length(max(request.max_tokens, request.stop_at + 1) + 1)
        params = _valid_params(request, self._speculates(settings))
        if params.temperature and not (_is_sampled(request) or settings.processed_logprobs):
            params = with_fields_reset(params, {"temperature", "top_k", "seed"})
        return Solo(plain, prompt, length, params).with_params(
            ignore_eos=True, stop_sequences=(), logprobs=NUM_TOP_LOGPROBS, draft_logprobs=None
        )

    def _with_options(
        self, solo: Solo, params: Params, options: RequestOptions, vocabulary: Vocabulary
    ) -> tuple[Solo, TextParams]:
        """Give the request its options, and its run alone those that change its tokens."""

        def solo_with(changed: Params) -> Solo:
            return solo._replace(params=changed) if is_constrained(changed) else solo

        def generate(changed: Params) -> list[int]:
            return self.run(solo_with(changed)).output.tokens

        constrained = with_constraints(solo.params, options, vocabulary, generate)
        own = replace(constrained, **vars(params))
        own = replace(own, ignore_eos=params.ignore_eos and constrained.ignore_eos)
        return solo_with(constrained), with_output_options(own, options, generate(constrained))

    def _with_stop(self, solo: Solo, params: Params, request: Request) -> tuple[Solo, Params]:
        """Give the request the stop token or stop sequence that ends at its `stop_at`."""
        tokens, end = self.run(solo).output.tokens, request.stop_at + 1
        if request.stop == "sequence" and (own := tuple(tokens[max(end - 2, 0) : end])):
            params = replace(params, stop_sequences=(*params.stop_sequences, own))
        elif request.stop == "token" and not has_grammar(params):  # A grammar would hold it back.
            params = replace(params, stop_token_ids=tuple(tokens[end - 1 : end]))
            if params.min_tokens:  # This bans the stop token at first, and so changes the output.
                solo = solo.with_params(stop_token_ids=params.stop_token_ids)
        return solo, params

    def _with_unconstrained(self, expected: ExpectedOutput) -> ExpectedOutput:
        """Add the tokens without constraints, and script the first forbidden one if wanted."""
        params, script = expected.params, list(expected.script)
        assert isinstance(params, TextParams)
        free = self.run(expected.solo.unconstrained()).output.tokens
        if expected.request.options.forbidden_draft:
            # A grammar that follows a spent budget forbids a token of the output with that budget.
            reasoned = expected.solo.with_params(banned=(), allowed=(), grammar=(), ignore_eos=True)
            has_both = params.grammar and params.thinking_budget is not None
            tempting = self.run(reasoned).output.tokens if has_both else free
            if (breach := first_breach(tempting, params)) and 0 < breach.position < len(script):
                script[breach.position] = tempting[breach.position]
        return replace(expected, unconstrained=free, script=script)

    def prompt_logprobs(self, expected: ExpectedOutput, top: int) -> list[Logprob]:
        """Return the logprobs of the prompt's tokens, alone and without speculation."""
        assert isinstance(expected.params, TextParams)
        params = TextParams(vocabulary=expected.params.vocabulary, prompt_logprobs=top)
        plain = Settings(processed_logprobs=expected.solo.settings.processed_logprobs)
        return self.run(Solo(plain, expected.request.prompt, 1, params)).output.prompt_logprobs

    def token_logprobs(self, expected: ExpectedOutput) -> Output:
        """Run the request alone, and ask for the logprobs of the same tokens."""
        solo = expected.solo._replace(params=expected.params)
        return self.run(solo.with_params(samples=1, sample_index=0, stream=None)).output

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


def shared_length(needed: int) -> int:
    """Round a run's length up to a multiple of 4, so that many requests share one cached run."""
    return 4 * math.ceil(needed / 4)


def _has_only_a_budget(request: Request) -> bool:
    return changed(request.options).keys() == {"thinking_budget"}


def _is_sampled(request: Request) -> bool:
    """Say whether the request's tokens depend on random numbers, so that no draft can be scripted.

    With top-k 1 they do not. Such a request takes the verifier's path for sampling, and yet must
    give the greedy tokens.
    """
    params = request.params
    return bool(params.temperature) and not (params.top_k == 1 and request.accept)


def _valid_params(request: Request, speculates: bool) -> Params:
    """Return the request's parameters, made consistent with the rest of the scenario.

    Shrinking resets one setting at a time, which can leave a combination that engines reject.
    """
    params, has_grammar_option = request.params, request.options.grammar is not None
    return replace(
        params,
        # A grammar ends with the end-of-sequence token, which `min_tokens` would ban.
        min_tokens=0 if has_grammar_option else min(params.min_tokens, request.max_tokens),
        draft_logprobs=params.draft_logprobs if speculates else None,
        seed=(params.seed or 0) if params.temperature else None,
    )


def expected_end(tokens: Sequence[int], expected: ExpectedOutput, eos: Sequence[int]) -> End:
    """Say where an output that begins with these tokens must end, and why."""
    params, alone = expected.params, expected.alone
    # Engines count the tokens of a reply in their own way, so the request alone says where it ends.
    limits_reply = isinstance(params, TextParams) and params.reply_limit is not None
    for end in range(1, min(len(tokens), expected.limit) + 1):
        if reason := reason_to_end(tokens[:end], params, eos):
            return End(end, reason)
    if limits_reply and alone.finish_reason == "stop" and len(alone.tokens) <= expected.limit:
        return End(len(alone.tokens), "stop")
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
