"""Chooses the strategy with which FastDeploy verifies drafts.

It is the user's, or else the checkout's default. A default that is lossy by design would leave
sampled output unjudged, so the lossless strategy then runs in its place, and the result says so.
"""

import os
from dataclasses import dataclass

from mtpcheck._internal.worker.engines.definitions import find
from mtpcheck._internal.worker.engines.protocol import UnsupportedError

OPTION = "verify_strategy"
_LOSSLESS = "target_match"
_LOSSY = ("topp", "greedy")
#: FastDeploy also takes a strategy's number.
_NUMBERS = {"0": "topp", "1": "greedy", "2": _LOSSLESS}
#: Where the config has no such option, the kernel reads these variables. With neither, it is topp.
_VARIABLES = {
    "greedy": "SPECULATE_VERIFY_USE_TOPK",
    _LOSSLESS: "SPECULATE_VERIFY_USE_TARGET_SAMPLING",
}


@dataclass(frozen=True)
class Verifier:
    strategy: str
    #: The checkout's default, if it is lossy and the user did not ask for it.
    replaced_default: str | None = None

    @property
    def lossy(self) -> str | None:
        """The argument that makes verification lossy by design, or None if it is lossless."""
        return f"{OPTION}={self.strategy}" if self.strategy in _LOSSY else None

    @property
    def out_of_reach(self) -> dict[str, str]:
        if not (default := self.replaced_default):
            return {}
        return {
            f"the default verification, {default}": (
                f"it is lossy by design, so {self.strategy} runs; {OPTION}={default} measures it"
            )
        }


def select_verifier(wanted: object) -> Verifier:
    """Return the verifier to run. If only the environment can select it, set that too."""
    config = find("fastdeploy.config", "SpeculativeConfig")({})
    default = _name(getattr(config, OPTION, "topp"))
    if wanted is not None:
        verifier = Verifier(_name(wanted))
    else:
        verifier = Verifier(_LOSSLESS, default) if default in _LOSSY else Verifier(default)
    if not hasattr(config, OPTION):
        if verifier.strategy not in _NUMBERS.values():
            raise UnsupportedError(f"this FastDeploy has no {OPTION}={wanted}")
        for strategy, variable in _VARIABLES.items():
            os.environ[variable] = str(int(strategy == verifier.strategy))
    return verifier


def _name(strategy: object) -> str:
    name = str(getattr(strategy, "name", strategy)).lower()
    return _NUMBERS.get(name, name)
