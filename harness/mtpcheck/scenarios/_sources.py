"""Where each law's scenarios come from. Both parts take the choices that the engine offers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hypothesis.strategies import SearchStrategy

from mtpcheck.scenarios._batch_plan import batch_scenarios, planned_batch
from mtpcheck.scenarios._decoding_plan import decoding_scenarios, planned_decoding
from mtpcheck.scenarios._metadata_plan import metadata_scenarios, planned_metadata
from mtpcheck.scenarios._sampling_plan import planned_sampling, sampling_scenarios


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
