"""Tests of an inference engine, written with pytest and Hypothesis.

    from mtpcheck.testing import DecodingScenario, Request, Settings

    def test_a_chunked_prompt(mtpcheck_engine):
        request = Request(prompt=mtpcheck_engine.encode("Hello, world"), max_tokens=16)
        settings = Settings(drafts=2, chunk=4)
        mtpcheck_engine.check(DecodingScenario(settings=settings, requests=(request,)))

The engine runs in a worker process under its own Python, so a test never imports it.

Later releases only add to this module. Of a scenario type, the fields are public, and are passed by
keyword. They are the keys of a scenario file, and `docs/testing.md` describes them.
"""

from mtpcheck._internal.scenarios.batch import BatchScenario, Op
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings
from mtpcheck._internal.scenarios.metadata import MetadataScenario, Span
from mtpcheck._internal.scenarios.params import Bias, Params
from mtpcheck._internal.scenarios.request_options import RequestOptions
from mtpcheck._internal.scenarios.sampling import HostileRow, SamplingScenario
from mtpcheck._internal.testing.engine import Engine, Scenario
from mtpcheck._internal.testing.generation import Generation, Output, RequestStep, Step
from mtpcheck._internal.testing.not_run import NotRunError
from mtpcheck._internal.testing.strategies import (
    batch_scenarios,
    decoding_scenarios,
    metadata_scenarios,
    sampling_scenarios,
)

__all__ = [
    "BatchScenario",
    "Bias",
    "DecodingScenario",
    "Engine",
    "Generation",
    "HostileRow",
    "MetadataScenario",
    "NotRunError",
    "Op",
    "Output",
    "Params",
    "Request",
    "RequestOptions",
    "RequestStep",
    "SamplingScenario",
    "Scenario",
    "Settings",
    "Span",
    "Step",
    "batch_scenarios",
    "decoding_scenarios",
    "metadata_scenarios",
    "sampling_scenarios",
]
