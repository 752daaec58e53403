"""Holds a user's scenario against one engine: its model's limits, and what it can play.

A generated scenario silently loses the features that an engine lacks. A user's scenario must not,
as its pass would then say nothing about what the user asked for.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

from mtpcheck._internal.commands.own_scenarios.files import ScenarioFile
from mtpcheck._internal.compare.prompt_files.limits import longest_request
from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.engines import Engine
from mtpcheck._internal.scenarios.batch import BatchScenario
from mtpcheck._internal.scenarios.capabilities import Capabilities, DecodingCapabilities
from mtpcheck._internal.scenarios.decoding import EXTRA_TOKENS_ALONE, DecodingScenario, Settings
from mtpcheck._internal.scenarios.metadata import MetadataScenario
from mtpcheck._internal.scenarios.params import Params, changed
from mtpcheck._internal.scenarios.sampling import VOCAB_SIZE, SamplingScenario
from mtpcheck._internal.tokenizer import load_tokenizer

#: The number of drafts for a file that does not give one.
DEFAULT_DRAFTS = 2
#: Adapters know these features under another name than a scenario's key.
_NAME_OF_FEATURE = {"chunk": "chunked_prefill", "stop": "stop_sequences"}

_tokenizer_of = cache(load_tokenizer)


def encode(text: str, engine: Engine, vocab_size: int) -> tuple[int, ...]:
    """Turn a text prompt into tokens. Raises ValueError.

    A tiny model has random weights and knows no language, so each byte becomes one of its tokens.
    """
    data = text.encode(errors="replace")  # JSON can hold half a surrogate pair.
    if not (engine.users_weights or engine.url):
        return tuple(byte % vocab_size for byte in data)
    if (tokenizer := _tokenizer_of(engine.users_weights)) is None:
        raise ValueError("a text prompt needs a model with a tokenizer.json; or give token ids")
    try:
        tokens = tuple(tokenizer.encode(data.decode()).ids)
    except Exception as error:  # The library raises nothing narrower.
        raise ValueError(f"the model's tokenizer cannot encode the text: {error}") from None
    if not tokens:
        raise ValueError("the model's tokenizer finds no token in the text")
    return tokens


def scenario_for(file: ScenarioFile, engine: Engine, capabilities: Capabilities) -> Any:
    """Return a file's scenario for this engine. Raises UsageError if it exceeds the model."""
    try:
        scenario = file.scenario
        if isinstance(scenario, DecodingScenario):
            scenario = _completed(file, engine, capabilities.decoding)
        check_model_limits(scenario, engine, capabilities)
    except ValueError as error:
        raise UsageError(f"{file.name}: {error}") from None
    return scenario


def _completed(
    file: ScenarioFile, engine: Engine, capabilities: DecodingCapabilities
) -> DecodingScenario:
    """Encode the text prompts. Settings that the file leaves out follow the engine's arguments."""
    requests = list(file.scenario.requests)
    for index, text in file.texts.items():
        try:
            prompt = encode(text, engine, capabilities.vocab_size)
        except ValueError as error:
            raise ValueError(f"requests[{index}].prompt: {error}") from None
        requests[index] = replace(requests[index], prompt=prompt)
    defaults = {"drafts": DEFAULT_DRAFTS} | capabilities.pinned
    missing = {name: value for name, value in defaults.items() if name not in file.given_settings}
    return DecodingScenario(replace(file.scenario.settings, **missing), tuple(requests))


def check_model_limits(scenario: object, engine: Engine, capabilities: Capabilities) -> None:
    """Raise a ValueError for a token that the model lacks, or a request that is too long for it."""
    if isinstance(scenario, SamplingScenario):
        for index, params in enumerate(scenario.params):
            _check_tokens(f"params[{index}]", _tokens_in(params), VOCAB_SIZE)
    if not isinstance(scenario, DecodingScenario):
        return
    if (longest := longest_request(engine)) is not None:
        if (max_len := scenario.settings.max_len) > longest:
            raise ValueError(f"settings.max_len is {max_len:,}, but the limit here is {longest:,}")
        longest -= EXTRA_TOKENS_ALONE
    for index, request in enumerate(scenario.requests):
        key = f"requests[{index}]"
        if engine.users_weights or not engine.url:  # A server does not say how many it has.
            tokens = {f"params.{k}": v for k, v in _tokens_in(request.params).items()}
            tokens["prompt"] = list(request.prompt)
            _check_tokens(key, tokens, capabilities.decoding.vocab_size)
        name, output = "max_tokens", request.max_tokens
        if request.stop_at >= output:
            name, output = "stop_at", request.stop_at + 1
        if longest is not None and len(request.prompt) + output > longest:
            raise ValueError(
                f"{key}.prompt has {len(request.prompt):,} tokens and {key}.{name} asks for "
                f"{output:,} more, but this model's limit for both together is {longest:,}"
            )


def _tokens_in(params: Params) -> dict[str, list[int]]:
    return {
        "logit_bias": [bias.token for bias in params.logit_bias],
        "stop_token_ids": list(params.stop_token_ids),
        "stop_sequences": [token for sequence in params.stop_sequences for token in sequence],
    }


def _check_tokens(key: str, tokens: dict[str, list[int]], vocab_size: int) -> None:
    for name, ids in tokens.items():
        if (largest := max(ids, default=0)) >= vocab_size:
            raise ValueError(
                f"{key}.{name} has the token {largest:,}, but the model's tokens are "
                f"0 to {vocab_size - 1:,}"
            )


def why_not_playable(scenario: object, capabilities: Capabilities) -> str | None:
    """Say what the scenario needs that the engine lacks, or return None."""
    if isinstance(scenario, DecodingScenario):
        problems = _decoding_problems(scenario, capabilities.decoding)
    else:
        problems = _other_problems(scenario, capabilities)
    return "; ".join(dict.fromkeys(problems)) or None


def why_not_judgeable(scenario: object, capabilities: Capabilities) -> str | None:
    """Like `why_not_playable`, but also say if the law could not know what is right."""
    if problem := why_not_playable(scenario, capabilities):
        return problem
    if isinstance(scenario, SamplingScenario) and (lossy := capabilities.sampling.lossy):
        return f"the engine is lossy by design, so no distribution is right ({lossy})"
    if not isinstance(scenario, DecodingScenario):
        return None
    if not capabilities.decoding.may_sample(scenario.settings.verifier):
        for index, request in enumerate(scenario.requests):
            if request.params.temperature and request.params.top_k != 1:
                return (
                    f"requests[{index}] samples, and as this engine is set up, a seed does not fix "
                    "the tokens; use temperature 0, or a scenario of the sampling law"
                )
    return None


def _decoding_problems(
    scenario: DecodingScenario, capabilities: DecodingCapabilities
) -> Iterator[str]:
    settings, fitted = scenario.settings, replace(capabilities, pinned={}).fit(scenario)
    asked, kept = _values_of(scenario), _values_of(fitted)
    reasons = capabilities.unsupported | capabilities.missing_options
    for key, value in asked.items():
        name = key.rpartition(".")[2]
        if kept.get(key) != value:
            reason = reasons.get(name) or reasons.get(_NAME_OF_FEATURE.get(name, ""))
            yield f"{key} is out of reach on this engine" + (f" ({reason})" if reason else "")
    if settings.mtp_layers > (layers := max(capabilities.mtp_layers)):
        yield f"settings.mtp_layers is {settings.mtp_layers}, but the model has {layers}"
    # Every engine takes the default size, and one that states the usual minimum takes any size.
    smallest = min(capabilities.block_size, Settings.block_size)
    if settings.block_size < smallest and smallest > DecodingCapabilities.min_block_size:
        yield f"settings.block_size is {settings.block_size}, but this engine needs {smallest}"


def _values_of(scenario: DecodingScenario) -> dict[str, Any]:
    """Return the values that are not defaults, by their keys."""
    records: dict[str, Any] = {"settings": scenario.settings}
    for index, request in enumerate(scenario.requests):
        key = f"requests[{index}]"
        records[key] = replace(request, params=Params(), options=type(request.options)())
        records |= {f"{key}.params": request.params, f"{key}.options": request.options}
    return {
        f"{key}.{name}": value
        for key, record in records.items()
        for name, value in changed(record).items()
    }


def _other_problems(scenario: object, capabilities: Capabilities) -> Iterator[str]:
    if isinstance(scenario, BatchScenario):
        batch = capabilities.batch
        yield from _unknown("variant", scenario.variant, (*batch.variants, batch.usual_variant))
        if not batch.has_recovery and any(op.kind == "recover" for op in scenario.ops):
            yield "this engine has no 'recover' step, as its outputs carry their request ids"
    elif isinstance(scenario, MetadataScenario):
        metadata = capabilities.metadata
        yield from _unknown("variant", scenario.variant, metadata.variants)
        for index, kind in enumerate(scenario.groups):
            yield from _unknown(f"groups[{index}]", kind, metadata.kinds)
        if len(scenario.groups) > (most := metadata.max_groups):
            yield f"groups has {len(scenario.groups)} items, but this engine's limit is {most}"
    elif isinstance(scenario, SamplingScenario):
        sampling = capabilities.sampling
        yield from _unknown("variant", scenario.variant, sampling.all_variants)
        if scenario.wide and not sampling.has_wide_vocabulary:
            yield "wide is out of reach on this engine"
        for index, params in enumerate(scenario.params):
            for name in changed(params):
                if reason := sampling.unsupported.get(name):
                    yield f"params[{index}].{name} is out of reach on this engine ({reason})"


def _unknown(key: str, value: str, known: tuple[str, ...]) -> Iterator[str]:
    if value and value not in known:
        choices = ", ".join(repr(name) for name in known if name) or "none"
        yield f"{key} is {value!r}, but this engine has {choices}"
