"""FastDeploy's ways to draft: MTP, n-gram matching, a hybrid of the two, and suffix decoding."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mtpcheck._internal.worker.engines.protocol import UnsupportedError

_NAMES = ("mtp", "ngram", "hybrid", "suffix")
_WITHOUT_A_MODEL = ("ngram", "suffix")
_HYBRID_STRATEGY = "with_ngram"


@dataclass(frozen=True)
class Drafting:
    name: str = "mtp"
    #: The most drafts of a step that the MTP head proposes. None means all of them.
    model_steps: int | None = None

    @classmethod
    def chosen(cls, speculative_config: Mapping[str, Any], method: object) -> "Drafting":
        """Read the user's choice. `method` is short for that key of `speculative_config`."""
        name = method or speculative_config.get("method", "mtp")
        if name not in _NAMES:
            raise UnsupportedError(
                f"the FastDeploy adapter does not drive the draft method {name}; it drives "
                f"{', '.join(_NAMES)}"
            )
        if name in _WITHOUT_A_MODEL:
            return cls(name, 0)
        if name == "hybrid" or speculative_config.get("mtp_strategy") == _HYBRID_STRATEGY:
            return cls("hybrid", speculative_config.get("num_model_steps", 1))
        return cls()

    @property
    def looks_up(self) -> bool:
        """Whether some drafts are copied from the request's own tokens."""
        return self.model_steps is not None

    def defaults(self) -> dict[str, Any]:
        """Return the keys of `speculative_config` that the user may override.

        The text of a model with random weights seldom repeats more than one token.
        """
        return {"min_ngram_size": 1, "max_ngram_size": 3} if self.looks_up else {}

    def config(self, drafts: int) -> dict[str, Any]:
        """Return the keys of `speculative_config` that give a step up to this many drafts."""
        if self.name in _WITHOUT_A_MODEL:
            return {"method": self.name, "model": None, "num_speculative_tokens": drafts}
        return {
            "method": "mtp",
            "mtp_strategy": _HYBRID_STRATEGY if self.looks_up else "default",
            "num_speculative_tokens": drafts,
            "num_model_steps": min(self.model_steps or drafts, drafts),
        }
