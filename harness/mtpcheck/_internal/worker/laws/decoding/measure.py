"""Measures acceptance and speed on a fixed workload, so that two runs can be compared.

The law's own scenarios are unsuitable: they change with the seed, and many script their drafts.
"""

from collections.abc import Sequence
from dataclasses import replace
from random import Random

from mtpcheck._internal.results.law_record import digest
from mtpcheck._internal.results.model import NO_ROUND, Measurement
from mtpcheck._internal.results.outputs import RequestStep
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines.generation import DecodingDriver
from mtpcheck._internal.worker.laws.decoding.serve import serve

_PROMPTS = 12
_TOKENS = 48
_DRAFTS = 3


def measure(driver: DecodingDriver, repeats: int) -> Measurement:
    """Serve the workload `repeats` times with drafts, and as often without.

    The two kinds of run alternate, so that a busy machine slows both alike.
    """
    capabilities = driver.capabilities
    settings = replace(Settings(_DRAFTS, reorder=True, max_seqs=_PROMPTS), **capabilities.pinned)
    random, vocabulary = Random(0), range(capabilities.vocab_size)
    prompts = [tuple(random.choices(vocabulary, k=4 + n)) for n in range(_PROMPTS)]
    requests = tuple(Request(prompt, _TOKENS, Params(ignore_eos=True)) for prompt in prompts)
    named = DecodingScenario(settings, requests).named()
    speculative_runs, plain_runs = [], []
    for _ in range(repeats):
        speculative_runs.append(serve(driver, settings, named))
        plain_runs.append(serve(driver, replace(settings, drafts=0), named))
    served = speculative_runs[0]
    outputs = served.outputs.values()
    steps = [request_step for step in served.steps for request_step in step.request_steps]
    places = range(settings.drafts)
    return Measurement(
        f"{_PROMPTS} greedy requests of {_TOKENS} tokens, {settings.drafts} drafts a step",
        drafted=tuple(sum(len(step.verified) > place for step in steps) for place in places),
        accepted=tuple(sum(step.accepted > place for step in steps) for place in places),
        tokens=sum(len(output.tokens) for output in outputs),
        seconds=tuple(round(run.seconds, 6) for run in speculative_runs),
        plain_seconds=tuple(round(run.seconds, 6) for run in plain_runs),
        by_request=tuple(round(output.accepted / max(output.drafted, 1), 4) for output in outputs),
        rounds={
            digest([name, output.tokens]): _rounds(served.steps_of(name))
            for name, output in served.outputs.items()
        },
    )


def _rounds(steps: Sequence[RequestStep]) -> str:
    """Write one request's rounds as `Measurement.rounds` has them."""
    return "".join(
        str(min(step.accepted, 9)).ljust(len(step.new_tokens), NO_ROUND)
        for step in steps
        if step.new_tokens
    )
