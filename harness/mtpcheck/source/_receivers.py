"""What the other calls on a receiver, and its name, say about its class."""

import io
import logging
import pathlib
import queue
import re
import socket
import threading
from collections import deque
from typing import Final, NamedTuple

from mtpcheck.source import _ir as ir
from mtpcheck.source._entities import Class, Module
from mtpcheck.source._inference import Inference
from mtpcheck.source._values import Unknown, Values

_STANDARD: Final = (
    *(dict, list, set, str, bytes, int, float, deque, queue.Queue, io.TextIOWrapper, re.Pattern),
    *(re.Match, socket.socket, threading.Thread, threading.Condition, threading.Event),
    *(logging.Logger, pathlib.Path),
)
# Methods of objects that any code may be handed, so the name alone says nothing.
_EVERYDAY: Final = frozenset(name for cls in _STANDARD for name in dir(cls)) | frozenset(
    """
    to cpu cuda numpy tolist item size dim numel view reshape clone detach contiguous copy_ fill_
    zero_ sum mean max min any all astype cast squeeze unsqueeze flatten transpose permute expand
    repeat chunk float half long bool data_ptr element_size stride record synchronize query
    forward apply eval train parameters named_parameters modules named_modules children buffers
    state_dict load_state_dict set_state_dict register_buffer register_parameter result cancel done
    submit shutdown step reset poll kill terminate load save dump loads dumps from_pretrained
    to_dict from_dict model_dump replay capture_begin capture_end new_empty new_zeros set_value
    """.split()  # noqa: SIM905
)


class Guess(NamedTuple):
    """The classes that an untyped receiver may be. `why` is "" if only the method's name fits."""

    classes: list[Class]
    why: str = ""


def receiver_of(site: ir.Site) -> ir.Expr | None:
    """The object whose method is called, or that is itself called."""
    callee = site.call[1]
    return callee[1] if callee[0] == ir.ATTR else None


def identity(expr: ir.Expr) -> object:
    """The same for two expressions of one module that name one object, as `self.model` does."""
    expr = ir.bare(expr)
    if expr[0] == ir.ATTR:
        return (identity(expr[1]), expr[2])
    return "self" if expr[0] == ir.SELF else id(expr)


class Receivers:
    def __init__(self, inference: Inference) -> None:
        self._inference = inference
        self._hierarchy = inference.hierarchy
        self._uses: dict[Module, dict[object, list[tuple[str, ir.Site]]]] = {}

    def uses(self, module: Module, receiver: ir.Expr) -> list[tuple[str, ir.Site]]:
        """The calls on a receiver in its module, each with the method's name."""
        if module not in self._uses:
            grouped = self._uses[module] = {}
            for site in module.sites:
                callee = ir.bare(site.call[1])
                if callee[0] == ir.ATTR:
                    grouped.setdefault(identity(callee[1]), []).append((callee[2], site))
                grouped.setdefault(identity(callee), []).append(("__call__", site))
        owner = _owner(receiver)
        uses = self._uses[module].get(identity(receiver), [])
        return [use for use in uses if _owner(use[1].call[1]) == owner]

    def has(self, cls: Class, name: str) -> bool:
        return any(
            name in each.record.members or name in each.record.attributes
            for each in self._hierarchy.lineage(cls)
        )

    def guess(self, module: Module, receiver: ir.Expr, name: str, values: Values) -> Guess | None:
        """For a call of method `name` on a receiver that inference could not type."""
        owners = self._inference.index.owners
        definers = [cls for cls in owners.get(name, ()) if cls.record.members[name][0] == ir.FUNC]
        if not definers or name.startswith("__"):
            return None
        word = ir.last_name(receiver).replace("_", "").lower()
        if name in _EVERYDAY and not (
            len(word) > 5 and any(self._named(c, word) for c in definers)
        ):
            return None
        classes = list(dict.fromkeys(c for cls in definers for c in self._hierarchy.family(cls)))
        if any(isinstance(value, Unknown) and value.base for value in values):
            networks = [c for c in classes if any(map(self._hierarchy.is_network, self._kin(c)))]
            if networks and name not in _EVERYDAY:
                return Guess(networks, "it is some network, and these have the method")
        used = {use for use, _ in self.uses(module, receiver)} - {"__call__"}
        fitting = [cls for cls in classes if all(self.has(cls, use) for use in used)]
        named = [cls for cls in fitting if len(word) > 3 and self._named(cls, word)]
        telling = len(used - _EVERYDAY)
        if named and telling:
            return Guess(named, "its name and the methods that are called on it fit")
        if name in _EVERYDAY:
            return None
        if fitting and telling > 1:
            return Guess(fitting, "the methods that are called on it fit")
        return Guess(fitting or classes)

    def _kin(self, cls: Class) -> list[Class]:
        return self._hierarchy.family(cls)[:8]

    def _named(self, cls: Class, word: str) -> bool:
        return any(word in each.name.lower() for each in self._hierarchy.lineage(cls))


def _owner(expr: ir.Expr) -> int:
    """The class whose `self` a dotted name starts at, or -1."""
    expr = ir.bare(expr)
    while expr[0] == ir.ATTR:
        expr = ir.bare(expr[1])
    return int(expr[1]) if expr[0] == ir.SELF else -1
