"""Checks that a layer keeps the members that its constructor registered.

Running the constructor of `torch.nn.Module` or `paddle.nn.Layer` a second time silently drops every
parameter, buffer and submodule that has been registered so far.
"""

import sys
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

from mtpcheck._internal.results.model import Finding, Note
from mtpcheck._internal.worker.laws.engine_package import EnginePackage

#: Each framework's base class for layers. Its constructor empties the registries of members.
_BASES = (("torch.nn", "Module"), ("paddle.nn", "Layer"))
_REGISTRIES = ("_parameters", "_buffers", "_modules", "_sub_layers")


class _RepeatedInit(NamedTuple):
    """A call of the base constructor on a module that already had members."""

    module: Any
    members: set[str]
    call_site: traceback.FrameSummary


def find_wiped_members(
    construct: Callable[[], object], engine_package: EnginePackage
) -> list[Finding]:
    """Construct a layer, and report the members that a repeated base constructor left missing."""
    repeats: list[_RepeatedInit] = []

    def recording(original: Any) -> Any:
        def __init__(module: Any, *args: Any, **kwargs: Any) -> None:
            if members := _registered_members(module):
                repeats.append(_RepeatedInit(module, members, _running_constructor_line(module)))
            original(module, *args, **kwargs)

        return __init__

    bases = [getattr(sys.modules[name], cls) for name, cls in _BASES if name in sys.modules]
    originals = {base: base.__init__ for base in bases}
    try:
        for base, original in originals.items():
            base.__init__ = recording(original)
        construct()
    finally:
        for base, original in originals.items():
            base.__init__ = original
    return [
        _finding(type(module).__name__, lost, call_site, engine_package)
        for module, members, call_site in repeats
        if (lost := sorted(name for name in members if not hasattr(module, name)))
    ]


def _registered_members(module: object) -> set[str]:
    return {name for registry in _REGISTRIES for name in vars(module).get(registry, ())}


def _running_constructor_line(module: object) -> traceback.FrameSummary:
    """Return the line that the module's outermost constructor is running."""
    stack = list(traceback.walk_stack(sys._getframe(2)))
    module_frames = [(frame, line) for frame, line in stack if frame.f_locals.get("self") is module]
    frame, line = module_frames[-1] if module_frames else stack[0]
    return traceback.FrameSummary(frame.f_code.co_filename, line, frame.f_code.co_name)


def _finding(
    layer: str, lost: list[str], call_site: traceback.FrameSummary, engine_package: EnginePackage
) -> Finding:
    names = ", ".join(f"'{name}'" for name in lost)
    return Finding(
        "metadata",
        "wiped-members",
        "error",
        f"{layer} loses {names} while it is constructed: the base constructor runs a second "
        f"time, and drops every member that has been registered.\n    {call_site.line}",
        engine_package.relative_path(call_site.filename),
        call_site.lineno,
        subject=layer,
        notes=(Note("fix", "run the base constructor once, before any member is registered"),),
    )
