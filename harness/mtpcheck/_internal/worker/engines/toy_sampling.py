"""The driver that runs an engine's drafting and verification on a toy model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.scenarios.sampling_capabilities import SamplingCapabilities


@dataclass(frozen=True)
class ToyModel:
    """Two tables of shape [vocabulary, vocabulary]. Row t has the logits that follow token t."""

    target: NDArray[Any]
    drafter: NDArray[Any]


class SamplingDriver(ABC):
    """Runs the engine's drafting and verification on a toy model, for the `sampling` law."""

    capabilities = SamplingCapabilities()
    #: The one of `capabilities.variants` that the next call of `sample` uses.
    variant = ""

    @abstractmethod
    def sample(
        self,
        model: ToyModel,
        prompt: Sequence[int],
        rows: Sequence[Params],
        drafts: int,
        rounds: int,
    ) -> NDArray[Any]:
        """Draft and verify with the engine's own code. Nothing stops a request.

        The result has the shape [rows, rounds, drafts + 1], and is padded with NO_TOKEN.
        """
