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

from mtpcheck._internal.static.index.entities import Class, Module
from mtpcheck._internal.static.infer.inference import Inference
from mtpcheck._internal.static.infer.values import Unknown, Values
from mtpcheck._internal.static.parse import ir

_STANDARD: Final = (
    *(dict, list, set, str, bytes, int, float, deque, queue.Queue, io.TextIOWrapper, re.Pattern),
    *(re.Match, socket.socket, threading.Thread, threading.Condition, threading.Event),
    *(logging.Logger, pathlib.Path),
)
# Methods of objects that any code may be handed, so the name alone says nothing.
_EVERYDAY: Final = frozenset(name for cls in _STANDARD for name in dir(cls)) | frozenset(
    """
    all_gather all_reduce reduce_scatter gather scatter broadcast sample to cpu cuda
    numpy tolist item size dim numel view reshape clone detach contiguous copy_ fill_
    zero_ sum mean max min any all astype cast squeeze unsqueeze flatten transpose permute expand
    repeat chunk float half long bool data_ptr element_size stride record synchronize query
    forward apply eval train parameters named_parameters modules named_modules children buffers
    state_dict load_state_dict set_state_dict register_buffer register_parameter result cancel done
    submit shutdown step reset poll kill terminate load save dump loads dumps from_pretrained
    apply_chat_template batch_decode convert_tokens_to_ids convert_ids_to_tokens get_vocab
    to_dict from_dict model_dump replay capture_begin capture_end new_empty new_zeros set_value
    """.split()  # noqa: SIM905
)
_NOUN: Final = re.compile(r"([A-Z][a-z]+)(Base|Impl|Interface|V\d+)*$")
_NETWORK: Final = "<network>"


class Guess(NamedTuple):
    """The classes that an untyped receiver may be. `why` is "" if only the method's name fits."""

    classes: list[Class]
    why: str = ""
    named: bool = False  # whether the receiver's name is that of these classes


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
        self._classes: dict[str, dict[str, list[Class]]] = {}
        self._names: dict[Class, set[str]] = {}
        self._known_words: dict[Class, set[str]] = {}

    def uses(self, module: Module, receiver: ir.Expr) -> list[tuple[str, ir.Site]]:
        """The calls on a receiver in its module, each with the method's name."""
        if ir.bare(receiver)[0] <= ir.CONST:
            return []  # such an expression stands for many objects
        if module not in self._uses:
            grouped = self._uses[module] = {}
            for site in module.sites:
                callee = ir.bare(site.call[1])
                if callee[0] == ir.ATTR:
                    grouped.setdefault(identity(callee[1]), []).append((callee[2], site))
                if callee[0] != ir.ATTR or callee[1][0] == ir.SELF:
                    grouped.setdefault(identity(callee), []).append(("__call__", site))
        owner = _owner(receiver)
        uses = self._uses[module].get(identity(receiver), [])
        return [use for use in uses if _owner(use[1].call[1]) == owner]

    def has(self, cls: Class, name: str) -> bool:
        if cls not in self._names:
            records = [each.record for each in self._hierarchy.lineage(cls)]
            self._names[cls] = {n for each in records for n in (*each.members, *each.attributes)}
        return name in self._names[cls]

    @staticmethod
    def is_everyday(name: str) -> bool:
        return name in _EVERYDAY

    def guess(self, module: Module, receiver: ir.Expr, name: str, values: Values) -> Guess | None:
        """For a call of method `name` on a receiver that inference could not type."""
        classes = self._with_method(name)
        word = ir.last_name(receiver).rstrip("_0123456789").rpartition("_")[2].lower()
        named = classes.get(word, []) if len(word) > 3 else []
        if not classes or (name in _EVERYDAY and not named) or word in ("cls", "class"):
            return None
        if (
            name not in _EVERYDAY
            and "_" in name
            and any(isinstance(v, Unknown) and v.base for v in values)
        ):
            networks = classes.get(_NETWORK)
            if networks:
                return Guess(networks, "it is some network, and these have the method")
        used = {use for use, _ in self.uses(module, receiver)} - {"__call__", name}
        # One plain word, such as `advance`, is a method of too many things.
        telling = sum(1 + ("_" in use.strip("_")) for use in {name, *used} - _EVERYDAY)
        if telling > 1 and (fitting := self._having(named, used)):
            return Guess(fitting, "its name and the methods that are called on it fit")
        if name in _EVERYDAY:
            return None
        if fitting := self._having(named, used):
            return Guess(fitting, "", named=True)
        fitting = self._having(classes[""], used)
        if fitting and used - _EVERYDAY and telling > 2:
            return Guess(fitting, "the methods that are called on it fit")
        return Guess(fitting or classes[""])

    def _having(self, classes: list[Class], names: set[str]) -> list[Class]:
        return (
            [cls for cls in classes if all(self.has(cls, name) for name in names)]
            if names
            else classes
        )

    def _with_method(self, name: str) -> dict[str, list[Class]]:
        """The classes that have a method: all under "", and each under the words it may go by."""
        if name not in self._classes:
            owners = [] if name.startswith("__") else self._inference.index.owners[name]
            definers = [cls for cls in owners if cls.record.members[name][0] == ir.FUNC]
            grouped = self._classes[name] = {}
            for cls in dict.fromkeys(c for each in definers for c in self._hierarchy.family(each)):
                for word in self._words(cls):
                    grouped.setdefault(word, []).append(cls)
        return self._classes[name]

    def _words(self, cls: Class) -> set[str]:
        if cls not in self._known_words:
            hierarchy = self._hierarchy
            nouns = (_NOUN.search(each.name) for each in hierarchy.lineage(cls))
            found = (word.lower() for noun in nouns if noun for word in noun.groups(""))
            words = self._known_words[cls] = {"", *found}
            if any(map(hierarchy.is_network, hierarchy.family(cls)[:8])):  # or a mixin of one
                words.add(_NETWORK)
        return self._known_words[cls]


def _owner(expr: ir.Expr) -> int:
    """The class whose `self` a dotted name starts at, or -1."""
    expr = ir.bare(expr)
    while expr[0] == ir.ATTR:
        expr = ir.bare(expr[1])
    return int(expr[1]) if expr[0] == ir.SELF else -1
