"""Where each law's scenarios come from."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from hypothesis.strategies import SearchStrategy

from mtpcheck._internal.scenarios.capabilities import Capabilities
from mtpcheck._internal.search.plans.batch import batch_scenarios, planned_batch
from mtpcheck._internal.search.plans.decoding import (
    decoding_scenarios,
    planned_decoding,
    second_tries,
)
from mtpcheck._internal.search.plans.metadata import metadata_scenarios, planned_metadata
from mtpcheck._internal.search.plans.mixes import Combination, FeatureSpace, Mix
from mtpcheck._internal.search.plans.sampling import planned_sampling, sampling_scenarios


@dataclass(frozen=True)
class LawPlan:
    """The scenarios of one law on one engine."""

    #: The scenarios that every run with this strength and seed plays.
    planned: Sequence[Any]
    #: The strategy from which further scenarios are drawn.
    strategy: SearchStrategy[Any]
    #: The share of a profile's drawn scenarios that the engine has time for.
    effort: float = 1.0
    #: The features whose combinations a pass must cover, if the law has such features.
    features: FeatureSpace | None = None
    #: Given the mixes that took effect so far, it returns scenarios for the missing combinations.
    second_tries: Callable[[Iterable[Mix]], dict[Combination, Any]] = lambda mixes: {}
    #: Whether one worker must play all scenarios in order, so that `--jobs` cannot change them.
    in_order: bool = False


def plan_law(law: str, capabilities: Capabilities, strength: int, seed: int) -> LawPlan:
    """`strength` is the number of features whose values must occur in every combination."""
    if law == "batch":
        batch = capabilities.batch
        return LawPlan(planned_batch(batch), batch_scenarios(batch))
    if law == "metadata":
        metadata = capabilities.metadata
        return LawPlan(
            planned_metadata(metadata, strength),
            metadata_scenarios(metadata),
            in_order=metadata.reuses_runner,
        )
    if law == "sampling":
        sampling = capabilities.sampling
        planned = planned_sampling(sampling, strength, seed)
        return LawPlan(planned, sampling_scenarios(sampling), sampling.effort)
    decoding = capabilities.decoding
    return LawPlan(
        planned_decoding(decoding, strength, seed),
        decoding_scenarios(decoding, seed, strength),
        decoding.effort,
        FeatureSpace(decoding.features, strength, decoding.incompatible),
        lambda mixes: second_tries(decoding, strength, seed, mixes),
    )
