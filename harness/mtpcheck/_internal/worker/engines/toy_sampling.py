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
    """Two tables of shape [tokens, tokens]. Row t has the logits that follow toy token t."""

    target: NDArray[Any]
    drafter: NDArray[Any]
    #: In a wide vocabulary, the id of each toy token. Otherwise a token's id is its index.
    wide_ids: tuple[int, ...] = ()
    #: The first token beyond the vocabulary that the "target" or the "drafter" got as its input.
    stray_inputs: dict[str, int] = field(default_factory=dict)

    @property
    def is_hostile(self) -> bool:
        """Whether some row of the target gives no distribution. An engine may end its request."""
        return not np.isfinite(self.target.max(axis=1)).all()

    @property
    def ids(self) -> NDArray[Any]:
        """The id under which the engine knows each toy token."""
        return np.array(self.wide_ids or range(len(self.target)))

    @property
    def vocab_size(self) -> int:
        return int(self.ids.max()) + 1

    def logits(self, role: str) -> NDArray[Any]:
        """Return the table of the "target" or the "drafter", with a column for every id."""
        table = getattr(self, role)
        logits = np.full((len(table), self.vocab_size), -np.inf, table.dtype)
        logits[np.isnan(table).all(axis=1)] = np.nan
        logits[:, self.ids] = table
        return logits

    def toy_tokens(self, ids: NDArray[Any]) -> NDArray[Any]:
        """Turn ids into toy tokens. Padding stays as it is, and any other id becomes token 0."""
        return np.where(ids < 0, ids, (ids[..., None] == self.ids).argmax(axis=-1))

    def checked_inputs(self, role: str, tokens: NDArray[Any], vocab_size: int) -> NDArray[Any]:
        """Return the tables' rows for these ids. Record an id that an embedding has no row for."""
        if (stray := tokens[tokens >= vocab_size]).size:
            self.stray_inputs.setdefault(role, int(stray[0]))
        return self.toy_tokens(tokens)


class SamplingDriver(ABC):
    """Runs the engine's drafting and verification on a toy model, for the `sampling` law."""

    capabilities = SamplingCapabilities()
    #: The one of `capabilities.all_variants` that the next call of `sample` uses.
    variant = ""

    def vocab_size(self, model: ToyModel) -> int:
        """Return the size of the vocabulary as the engine knows it, with any padding."""
        return model.vocab_size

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
