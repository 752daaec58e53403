"""Picks the `batch` law's driver for each model runner of a release, and combines the drivers."""

from collections.abc import Sequence
from typing import Any, cast

from mtpcheck._internal.scenarios.capabilities import BatchCapabilities
from mtpcheck._internal.worker.engines.protocol import BatchDriver
from mtpcheck._internal.worker.engines.vllm.standalone_runner import V2_VARIANT, StandaloneRunners


def batch_driver(factories: Sequence[StandaloneRunners]) -> BatchDriver:
    drivers = [_driver_for(factory) for factory in factories]
    if len(drivers) == 1:
        usual_variant = V2_VARIANT if factories[0].version == "v2" else ""
        drivers[0].capabilities = BatchCapabilities(usual_variant=usual_variant)
        return drivers[0]
    return cast(BatchDriver, _VariantSwitch(*drivers))


def _driver_for(factory: StandaloneRunners) -> BatchDriver:
    if factory.version == "v2":
        from mtpcheck._internal.worker.engines.vllm.batch_v2 import V2BatchDriver

        return V2BatchDriver(factory)
    from mtpcheck._internal.worker.engines.vllm.batch_v1 import V1BatchDriver

    return V1BatchDriver(factory)


class _VariantSwitch:
    """Forwards every call to the v1 or the v2 driver, depending on the current `variant`."""

    capabilities = BatchCapabilities(variants=(V2_VARIANT,), variants_are_peers=True)
    variant = ""

    def __init__(self, v1: BatchDriver, v2: BatchDriver) -> None:
        self._v1, self._v2 = v1, v2

    def __getattr__(self, name: str) -> Any:
        return getattr(self._v2 if self.variant else self._v1, name)
