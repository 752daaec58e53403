"""What every law's scenario offers to the search, and the scenario type of each law."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, Protocol, TypeVar, runtime_checkable

from mtpcheck._internal.scenarios.batch import BatchScenario
from mtpcheck._internal.scenarios.decoding import DecodingScenario
from mtpcheck._internal.scenarios.metadata import MetadataScenario
from mtpcheck._internal.scenarios.sampling import SamplingScenario


class Scenario(Protocol):
    """A frozen dataclass that says what to do with an engine."""

    def steps(self) -> list[str]:
        """Describe the scenario in plain words, one step an item."""

    def size(self) -> tuple[int, ...]:
        """Measure the scenario. Of two scenarios that show one bug, the smaller is reported."""

    def simpler(self: "ScenarioT") -> Iterator["ScenarioT"]:
        """Yield the scenarios that are one change simpler, the largest change first."""


ScenarioT = TypeVar("ScenarioT", bound=Scenario)


@runtime_checkable
class FeatureScenario(Scenario, Protocol):
    """A scenario that switches features of the engine on.

    Its findings are symptoms, such as a wrong token, which many bugs share. The search therefore
    tells these bugs apart by the features that they need.
    """

    def features(self) -> frozenset[str]:
        """Return the names of the features that are switched on."""

    def without(self, features: Collection[str]) -> "FeatureScenario":
        """Return the same scenario with these features switched off."""


SCENARIO_TYPES: Mapping[str, type[Any]] = {
    "batch": BatchScenario,
    "metadata": MetadataScenario,
    "decoding": DecodingScenario,
    "sampling": SamplingScenario,
}
