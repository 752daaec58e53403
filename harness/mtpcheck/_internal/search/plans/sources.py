"""Where each law's scenarios come from. Both parts take the choices that the engine offers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hypothesis.strategies import SearchStrategy

from mtpcheck._internal.search.plans.batch import batch_scenarios, planned_batch
from mtpcheck._internal.search.plans.decoding import decoding_scenarios, planned_decoding
from mtpcheck._internal.search.plans.metadata import metadata_scenarios, planned_metadata
from mtpcheck._internal.search.plans.sampling import planned_sampling, sampling_scenarios


@dataclass(frozen=True)
class Source:
    #: Those that every run has, by how many features at a time it covers and by its seed.
    planned: Callable[[Mapping[str, Any], int, int], Sequence[Any]]
    drawn: Callable[[Mapping[str, Any]], SearchStrategy[Any]]


SOURCES = {
    "batch": Source(planned_batch, batch_scenarios),
    "metadata": Source(planned_metadata, metadata_scenarios),
    "decoding": Source(planned_decoding, decoding_scenarios),
    "sampling": Source(planned_sampling, sampling_scenarios),
}
