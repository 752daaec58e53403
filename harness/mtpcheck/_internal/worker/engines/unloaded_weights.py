"""Reports the parameters of a drafter that an engine's own `load_weights` leaves untouched.

An adapter fills the drafter's parameters with NaN before they are loaded, and looks for what is
left of it afterwards. So a lost shard or expert shows too, whatever the loader says it has loaded.
"""

import inspect
from collections.abc import Mapping
from pathlib import Path

from mtpcheck._internal.results.model import UNLOADED_WEIGHT, Finding, Note
from mtpcheck._internal.worker.engines.definitions import package_folder
from mtpcheck._internal.worker.trace import TRACE

STAND_IN = "the parts of a drafter's matrices that load_weights leaves untouched: zeros"
_MOST_NAMED = 3


def must_be_loaded(name: str, untouched_share: float, is_quantised: bool) -> bool:
    """A quantised model rightly has padding, and scales that its checkpoint lacks."""
    if is_quantised:
        return untouched_share == 1 and name.endswith("weight")
    return untouched_share > 0


def report(drafter: object, shares: Mapping[str, float], package: str) -> None:
    """Add a finding to the trace. `shares` has the untouched share of each parameter, by name."""
    if not shares:
        return
    names, kind = sorted(shares), type(drafter)
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    named = names[:_MOST_NAMED]
    parts = [name if shares[name] == 1 else f"{shares[name]:.0%} of {name}" for name in named]
    finding = Finding(
        "decoding",
        UNLOADED_WEIGHT,
        "error",
        f"{kind.__name__}.load_weights() leaves {', '.join(parts)}{more} untouched.",
        *_place_of(kind, package),
        subject=f"{kind.__name__}: {', '.join(named)}{more}",
        notes=(Note("cause", "the loader skips the tensors, or the checkpoint lacks them"),),
    )
    TRACE.findings[finding] = None


def _place_of(kind: type, package: str) -> tuple[str | None, int | None]:
    path, folder = Path(inspect.getfile(kind)), package_folder(package)
    if not path.is_relative_to(folder):
        return None, None
    return path.relative_to(folder.parent).as_posix(), inspect.getsourcelines(kind)[1]
