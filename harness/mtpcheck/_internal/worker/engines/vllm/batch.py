"""The persistent batch of each model runner that a release has, as one driver."""

from collections.abc import Sequence
from typing import Any, cast

from mtpcheck._internal.scenarios.capabilities import BatchCapabilities
from mtpcheck._internal.worker.engines.protocol import BatchDriver
from mtpcheck._internal.worker.engines.vllm.standalone_runner import NEWER, BareRunners


def batch_driver(designs: Sequence[BareRunners]) -> BatchDriver:
    drivers = [_driver(bare) for bare in designs]
    if len(drivers) == 1:
        usual = NEWER if designs[0].design == "v2" else ""
        drivers[0].capabilities = BatchCapabilities(usual_variant=usual)
        return drivers[0]
    return cast(BatchDriver, _Either(*drivers))


def _driver(bare: BareRunners) -> BatchDriver:
    if bare.design == "v2":
        from mtpcheck._internal.worker.engines.vllm.staying_rows import StayingRows

        return StayingRows(bare)
    from mtpcheck._internal.worker.engines.vllm.moving_rows import MovingRows

    return MovingRows(bare)


class _Either:
    """Whichever driver `variant` names."""

    capabilities = BatchCapabilities(variants=(NEWER,), variants_are_peers=True)
    variant = ""

    def __init__(self, older: BatchDriver, newer: BatchDriver) -> None:
        self._older, self._newer = older, newer

    def __getattr__(self, name: str) -> Any:
        return getattr(self._newer if self.variant else self._older, name)
