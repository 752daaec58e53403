"""Hypothesis strategies for the scenarios that one engine can play.

Each function starts the engine if need be, to ask what it can do. So call it inside the test, as in
`data.draw(batch_scenarios(engine))`.
"""

from collections.abc import Collection
from dataclasses import fields, replace
from difflib import get_close_matches

from hypothesis.strategies import SearchStrategy

from mtpcheck._internal.scenarios.batch import BatchScenario
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Settings
from mtpcheck._internal.scenarios.metadata import MetadataScenario
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.scenarios.request_options import OPTION_NAMES
from mtpcheck._internal.scenarios.sampling import SamplingScenario
from mtpcheck._internal.search.plans import batch, decoding, metadata, sampling
from mtpcheck._internal.search.profiles import STRENGTH
from mtpcheck._internal.testing.engine import Engine

_PARAMS = tuple(field.name for field in fields(Params))
_DECODING_FEATURES = (
    *(field.name for field in fields(Settings)),
    *_PARAMS,
    *OPTION_NAMES,
    *("arrival", "abort_after", "accept", "stop", "options"),
)


def batch_scenarios(engine: Engine) -> SearchStrategy[BatchScenario]:
    """Sequences in which requests enter and leave the persistent batch, and its rows move."""
    return batch.batch_scenarios(engine._capabilities("batch").batch)


def metadata_scenarios(
    engine: Engine, *, without: Collection[str] = ()
) -> SearchStrategy[MetadataScenario]:
    """Steps with several KV cache groups. `without` names kinds of attention to leave out."""
    capabilities = engine._capabilities("metadata").metadata
    left_out = _checked(without, capabilities.kinds)
    kinds = tuple(kind for kind in capabilities.kinds if kind not in left_out)
    return metadata.metadata_scenarios(replace(capabilities, kinds=kinds))


def decoding_scenarios(
    engine: Engine, *, without: Collection[str] = ()
) -> SearchStrategy[DecodingScenario]:
    """Settings and up to four requests. `without` names fields that keep their defaults.

    These are fields of `Settings`, `Request`, `Params` and `RequestOptions`.
    """
    capabilities = engine._capabilities("decoding").decoding
    left_out = _checked(without, _DECODING_FEATURES)
    if "options" in left_out:
        capabilities = replace(capabilities, options=())
    drawn = decoding.decoding_scenarios(capabilities, strength=STRENGTH["ci"])
    return drawn.map(lambda scenario: scenario.without(left_out)) if left_out else drawn


def sampling_scenarios(
    engine: Engine, *, without: Collection[str] = ()
) -> SearchStrategy[SamplingScenario]:
    """Batches that sample from a toy model. `without` names fields of `Params` to leave out."""
    capabilities = engine._capabilities("sampling").sampling
    left_out = dict.fromkeys(_checked(without, _PARAMS), "the test leaves it out")
    unsupported = capabilities.unsupported | left_out
    return sampling.sampling_scenarios(replace(capabilities, unsupported=unsupported))


def _checked(without: Collection[str], known: Collection[str]) -> frozenset[str]:
    names = frozenset([without] if isinstance(without, str) else without)
    for name in sorted(names.difference(known)):
        nearest = get_close_matches(name, known, n=1)
        advice = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from {', '.join(known)}."
        raise ValueError(f"`without` has {name!r}, which is not known. {advice}")
    return names
