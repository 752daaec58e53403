"""The laws by name: each one's scenario, and how many of them a run needs."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar, runtime_checkable

from mtpcheck._internal.scenarios.batch import BatchScenario
from mtpcheck._internal.scenarios.decoding import DecodingScenario
from mtpcheck._internal.scenarios.metadata import MetadataScenario
from mtpcheck._internal.scenarios.sampling import SamplingScenario

#: How many features at a time a profile covers in all their combinations.
STRENGTH = {"quick": 1, "ci": 2, "nightly": 3}
#: Of a whole run. Only `sampling` tests by chance, and it shares this among its scenarios.
FALSE_ALARM_RATE = 1e-3
MOST_SAMPLING_CASES = 250


class Scenario(Protocol):
    def steps(self) -> list[str]:
        """The scenario in plain words."""

    def size(self) -> tuple[int, ...]:
        """Of two scenarios that show one bug, the smaller is reported."""

    def simpler(self: "S") -> Iterator["S"]:
        """Scenarios that are one change simpler, the boldest change first."""


S = TypeVar("S", bound=Scenario)


@runtime_checkable
class Featured(Scenario, Protocol):
    """A scenario whose findings are symptoms. Its bugs are told apart by the features they need."""

    def features(self) -> frozenset[str]: ...

    def without(self, features: Collection[str]) -> "Featured": ...


@dataclass(frozen=True)
class Entry:
    law: str  # imported in the worker
    scenario: type[Any]
    least: int  # distinct scenarios, below which a run is inconclusive
    examples: Mapping[str, int]  # drawn from Hypothesis, by profile
    whole: str | None = None  # in place of `law`, for an engine that hides its steps


LAWS = {
    "batch": Entry(
        "mtpcheck._internal.worker.laws.batch.law:BatchLaw",
        BatchScenario,
        least=40,
        examples={"quick": 50, "ci": 150, "nightly": 3000},
    ),
    "metadata": Entry(
        "mtpcheck._internal.worker.laws.metadata.law:MetadataLaw",
        MetadataScenario,
        least=15,
        examples={"quick": 15, "ci": 50, "nightly": 800},
    ),
    "decoding": Entry(
        "mtpcheck._internal.worker.laws.decoding.law:DecodingLaw",
        DecodingScenario,
        least=20,
        examples={"quick": 8, "ci": 30, "nightly": 600},
        whole="mtpcheck._internal.worker.laws.decoding.black_box:WholeDecodingLaw",
    ),
    "sampling": Entry(
        "mtpcheck._internal.worker.laws.sampling.law:SamplingLaw",
        SamplingScenario,
        least=13,
        examples={"quick": 2, "ci": 10, "nightly": 200},
    ),
}
