"""What the text of an ENGINE argument says by itself, before anything is looked up or installed."""

from typing import NamedTuple

from mtpcheck._internal.worker.engines.reference.spec import REFERENCE
from mtpcheck._internal.worker.engines.registry import ENGINES
from mtpcheck._internal.worker.engines.server.address import is_url
from mtpcheck._internal.worker.engines.spec import EngineSpec, FromWheel


class Pinned(NamedTuple):
    """An engine that is named as `NAME@VERSION`, and that mtpcheck sets up in its cache."""

    spec: EngineSpec
    version: str


def pinned(engine: str) -> Pinned | None:
    name, at, version = engine.partition("@")
    spec = ENGINES.get(name)
    return Pinned(spec, version) if at and spec and spec.installation else None


def need_of_python(engine: str) -> int:
    """Rank an engine's need of `--python`: 0 for none, 1 if it has a default, and else 2."""
    if pin := pinned(engine):
        return 0 if isinstance(pin.spec.installation, FromWheel) else 1
    return 0 if engine == REFERENCE.name or is_url(engine) else 2
