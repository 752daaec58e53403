"""Acceptance and speed on a fixed workload, so that two runs can be compared.

The law's own scenarios will not do: they change with the seed, and many script their drafts.
"""

from dataclasses import replace
from random import Random

from mtpcheck._internal.results.model import Measurement
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines.generation import DecodingDriver
from mtpcheck._internal.worker.laws.decoding.serve import serve

_PROMPTS, _TOKENS, _DRAFTS = 12, 48, 3


def measure(driver: DecodingDriver, repeats: int) -> Measurement:
    """Runs with and without drafts take turns, so that a busy machine slows both alike."""
    settings = replace(
        Settings(_DRAFTS, reorder=True, max_seqs=_PROMPTS), **driver.capabilities.pinned
    )
    random, vocabulary = Random(0), range(driver.capabilities.vocab_size)
    prompts = [tuple(random.choices(vocabulary, k=4 + n)) for n in range(_PROMPTS)]
    requests = tuple(Request(prompt, _TOKENS, Params(ignore_eos=True)) for prompt in prompts)
    named = DecodingScenario(settings, requests).named()
    pairs = [
        (serve(driver, settings, named), serve(driver, replace(settings, drafts=0), named))
        for _ in range(repeats)
    ]
    served = pairs[0][0]
    request_steps = [request_step for step in served.steps for request_step in step.request_steps]
    places = range(settings.drafts)
    return Measurement(
        f"{_PROMPTS} greedy requests of {_TOKENS} tokens, {settings.drafts} drafts a step",
        drafted=tuple(
            sum(len(request_step.verified) > place for request_step in request_steps)
            for place in places
        ),
        accepted=tuple(
            sum(request_step.accepted > place for request_step in request_steps) for place in places
        ),
        tokens=sum(len(output.tokens) for output in served.outputs.values()),
        seconds=tuple(round(fast.seconds, 6) for fast, _ in pairs),
        plain_seconds=tuple(round(plain.seconds, 6) for _, plain in pairs),
        by_request=tuple(round(o.accepted / max(o.drafted, 1), 4) for o in served.outputs.values()),
    )
