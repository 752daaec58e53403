"""The interface through which the worker runs a law."""

from abc import ABC, abstractmethod
from typing import Any

from mtpcheck._internal.results.judgement import Coverage, Judgement


class Law(ABC):
    """One law, set up on one engine. The constructor does all the work that scenarios share."""

    #: The law's section of the engine's `Capabilities`.
    capabilities: Any

    @abstractmethod
    def coverage(self) -> Coverage:
        """Say what a run should put to the test on this engine, and what it cannot."""

    @abstractmethod
    def judge(self, scenario: Any) -> Judgement:
        """Play one scenario. The outcome must not depend on the scenarios before it."""
