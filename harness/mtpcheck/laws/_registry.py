"""The laws by name: each one's scenario, and how many of them a run needs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from mtpcheck.scenarios._batch import BatchScenario
from mtpcheck.scenarios._metadata import MetadataScenario

PROFILES = ("quick", "ci", "nightly")


class Scenario(Protocol):
    def steps(self) -> list[str]:
        """The scenario in plain words."""

    def size(self) -> tuple[int, ...]:
        """Of two scenarios that show one bug, the smaller is reported."""


@dataclass(frozen=True)
class Entry:
    law: str  # imported in the worker
    scenario: type[Any]
    least: int  # distinct scenarios, below which a run is inconclusive
    examples: Mapping[str, int]  # drawn from Hypothesis, by profile


LAWS = {
    "batch": Entry(
        "mtpcheck.laws.batch._law:BatchLaw",
        BatchScenario,
        least=40,
        examples={"quick": 80, "ci": 300, "nightly": 3000},
    ),
    "metadata": Entry(
        "mtpcheck.laws.metadata._law:MetadataLaw",
        MetadataScenario,
        least=15,
        examples={"quick": 30, "ci": 80, "nightly": 800},
    ),
}
