"""A module keeps what its constructor registered."""

import sys
import traceback
from collections.abc import Callable
from typing import Any

from mtpcheck._internal.results.model import Finding, Note
from mtpcheck._internal.worker.laws.base import Tree

# Each framework's base class, whose constructor empties the registries of members.
_BASES = (("torch.nn", "Module"), ("paddle.nn", "Layer"))
_REGISTRIES = ("_parameters", "_buffers", "_modules", "_sub_layers")


def wiped_members(construct: Callable[[], object], tree: Tree) -> list[Finding]:
    """Construct a layer, and report what a repeated base constructor took from it for good."""
    repeats: list[tuple[Any, set[str], traceback.FrameSummary]] = []

    def spying(original: Any) -> Any:
        def __init__(module: Any, *args: Any, **kwargs: Any) -> None:
            if members := _members(module):
                repeats.append((module, members, _own_constructor_line(module)))
            original(module, *args, **kwargs)

        return __init__

    bases = [getattr(sys.modules[name], cls) for name, cls in _BASES if name in sys.modules]
    originals = {base: base.__init__ for base in bases}
    try:
        for base, original in originals.items():
            base.__init__ = spying(original)
        construct()
    finally:
        for base, original in originals.items():
            base.__init__ = original
    return [
        _finding(type(module).__name__, lost, at, tree)
        for module, members, at in repeats
        if (lost := sorted(name for name in members if not hasattr(module, name)))
    ]


def _members(module: object) -> set[str]:
    return {name for registry in _REGISTRIES for name in vars(module).get(registry, ())}


def _own_constructor_line(module: object) -> traceback.FrameSummary:
    """The line of the module's outermost constructor that is running now."""
    stack = list(traceback.walk_stack(sys._getframe(2)))
    own = [(frame, line) for frame, line in stack if frame.f_locals.get("self") is module]
    frame, line = own[-1] if own else stack[0]
    return traceback.FrameSummary(frame.f_code.co_filename, line, frame.f_code.co_name)


def _finding(layer: str, lost: list[str], at: traceback.FrameSummary, tree: Tree) -> Finding:
    names = ", ".join(f"'{name}'" for name in lost)
    return Finding(
        "metadata",
        "wiped-members",
        "error",
        f"Once constructed, {layer} no longer has {names}: the base constructor ran a second "
        f"time and emptied what had been registered.\n    {at.line}",
        tree.relative(at.filename),
        at.lineno,
        subject=layer,
        notes=(Note("fix", "run the base constructor once, before any member is registered"),),
    )
