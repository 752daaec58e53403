"""The driver that runs an engine's drafting and verification on a toy model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.scenarios.sampling_capabilities import SamplingCapabilities


@dataclass(frozen=True)
class ToyModel:
    """Two tables of shape [vocabulary, vocabulary]. Row t has the logits that follow token t."""

    target: NDArray[Any]
    drafter: NDArray[Any]
    #: The first token beyond the vocabulary that the "target" or the "drafter" got as its input.
    stray_inputs: dict[str, int] = field(default_factory=dict)

    @property
    def is_hostile(self) -> bool:
        """Whether some row of the target gives no distribution. An engine may end its request."""
        return not np.isfinite(self.target.max(axis=1)).all()

    def checked_inputs(self, role: str, tokens: NDArray[Any], vocab_size: int) -> NDArray[Any]:
        """Record a token that an embedding would have no row for, and go on with token 0."""
        if (stray := tokens[tokens >= vocab_size]).size:
            self.stray_inputs.setdefault(role, int(stray[0]))
        return np.where(tokens < len(self.target), tokens, 0)


class SamplingDriver(ABC):
    """Runs the engine's drafting and verification on a toy model, for the `sampling` law."""

    capabilities = SamplingCapabilities()
    #: The one of `capabilities.all_variants` that the next call of `sample` uses.
    variant = ""

    def vocab_size(self, model: ToyModel) -> int:
        """Return the size of the vocabulary as the engine knows it, with any padding."""
        return len(model.target)

    @abstractmethod
    def sample(
        self,
        model: ToyModel,
        prompts: Sequence[Sequence[int]],
        rows: Sequence[Params],
        drafts: int,
        rounds: int,
    ) -> NDArray[Any]:
        """Draft and verify with the engine's own code. Nothing stops a healthy request.

        The result has the shape [rows, rounds, drafts + 1], and is padded with NO_TOKEN.
        """
