"""Guesses the class of an untyped receiver, from its name and the methods called on it."""

import io
import logging
import pathlib
import queue
import re
import socket
import threading
from bisect import bisect_left
from collections import deque
from collections.abc import Callable
from typing import Final, NamedTuple, TypeVar

from mtpcheck._internal.static.index.entities import Class, Module
from mtpcheck._internal.static.infer.inference import Inference
from mtpcheck._internal.static.infer.values import Unknown, Values
from mtpcheck._internal.static.parse import ir

_STANDARD_CLASSES: Final = (
    *(dict, list, set, str, bytes, int, float, deque, queue.Queue, io.TextIOWrapper, re.Pattern),
    *(re.Match, socket.socket, threading.Thread, threading.Condition, threading.Event),
    *(logging.Logger, pathlib.Path),
)
# Methods of objects that any code may be handed, so that the name alone identifies no class.
_COMMON_METHODS: Final = frozenset(
    name for cls in _STANDARD_CLASSES for name in dir(cls)
) | frozenset(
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
_LAST_NOUN: Final = re.compile(r"([A-Z][a-z]+)(Base|Impl|Interface|V\d+)*$")
_ANY_NN_MODULE: Final = "<network>"
_NEARBY: Final = 80  # how many other calls serve as evidence about one
_Item = TypeVar("_Item")


class Guess(NamedTuple):
    """The classes that an untyped receiver may be."""

    classes: list[Class]
    why: str = ""  # the evidence, or "" if only the method's name fits
    named: bool = False  # whether the receiver is named after these classes


class MethodCall(NamedTuple):
    """A call on some receiver."""

    name: str  # "__call__" if the receiver itself is called
    site: ir.CallSite


def receiver_key(expr: ir.Expr) -> object:
    """A key that is equal for two expressions of a module that name the same object."""
    expr = ir.unwrap(expr)
    if type(expr) is ir.Attr:
        return (receiver_key(expr.owner), expr.name)
    return "self" if type(expr) is ir.SelfRef else id(expr)


class Receivers:
    """Collects the evidence about untyped receivers."""

    def __init__(self, inference: Inference) -> None:
        self._inference = inference
        self._hierarchy = inference.hierarchy
        self._uses: dict[Module, dict[object, list[MethodCall]]] = {}
        self._calls: dict[Module, dict[int, list[ir.CallSite]]] = {}
        self._by_method: dict[str, dict[str, list[Class]]] = {}
        self._member_names: dict[Class, set[str]] = {}
        self._words: dict[Class, set[str]] = {}

    def uses(self, module: Module, receiver: ir.Expr) -> list[MethodCall]:
        """All calls on a receiver in its module."""
        if type(ir.unwrap(receiver)) in (ir.Opaque, ir.Builtin, ir.Const):
            return []  # one such expression stands for many objects
        if module not in self._uses:
            grouped = self._uses[module] = {}
            for site in module.sites:
                callee = ir.unwrap(site.call.callee)
                if type(callee) is ir.Attr:
                    use = MethodCall(callee.name, site)
                    grouped.setdefault(_key_in_class(callee.owner), []).append(use)
                if type(callee) is not ir.Attr or type(callee.owner) is ir.SelfRef:
                    use = MethodCall("__call__", site)
                    grouped.setdefault(_key_in_class(callee), []).append(use)
            for uses in grouped.values():
                if len(uses) > _NEARBY:
                    uses.sort(key=lambda use: use.site.raw_span)
        return self._uses[module].get(_key_in_class(receiver), [])

    def uses_near(self, module: Module, receiver: ir.Expr, site: ir.CallSite) -> list[MethodCall]:
        """The `uses` nearest to a call. Considering all of them would take quadratic time."""
        uses = self.uses(module, receiver)
        return uses[_around(uses, site, lambda use: use.site.raw_span)]

    def calls_near(self, module: Module, callee: ir.Expr, site: ir.CallSite) -> list[ir.CallSite]:
        """The calls of the same expression that are nearest to a call."""
        if module not in self._calls:
            grouped = self._calls[module] = {}
            for other in sorted(module.sites, key=lambda other: other.raw_span):
                grouped.setdefault(id(ir.unwrap(other.call.callee)), []).append(other)
        calls = self._calls[module].get(id(ir.unwrap(callee)), [])
        return calls[_around(calls, site, lambda other: other.raw_span)]

    def has_member(self, cls: Class, name: str) -> bool:
        """Whether a class or an ancestor defines a name, or stores it on `self`."""
        if cls not in self._member_names:
            names = self._member_names[cls] = set()
            for ancestor in self._hierarchy.lineage(cls):
                names.update(ancestor.record.members, ancestor.record.attributes)
        return name in self._member_names[cls]

    @staticmethod
    def is_common_method(name: str) -> bool:
        return name in _COMMON_METHODS

    def guess(self, module: Module, receiver: ir.Expr, name: str, values: Values) -> Guess | None:
        """Guess the classes of a receiver on which method `name` is called.

        `values` is what inference made of the receiver. The last word of the receiver's name is
        matched with that of each class, so `self.block_manager` fits `KVCacheManager`.
        """
        classes = self._classes_by_word(name)
        word = ir.last_name(receiver).rstrip("_0123456789").rpartition("_")[2].lower()
        named = classes.get(word, []) if len(word) > 3 else []
        if not classes or (name in _COMMON_METHODS and not named) or word in ("cls", "class"):
            return None
        if (
            name not in _COMMON_METHODS
            and "_" in name
            and any(isinstance(value, Unknown) and value.base for value in values)
        ):
            nn_modules = classes.get(_ANY_NN_MODULE)
            if nn_modules:
                return Guess(nn_modules, "it is some network, and these have the method")
        other_methods = {use.name for use in self.uses(module, receiver)[: 4 * _NEARBY]}
        other_methods -= {"__call__", name}
        # A name of several words counts double: a single word such as `advance` fits too much.
        evidence = sum(
            1 + ("_" in use.strip("_")) for use in {name, *other_methods} - _COMMON_METHODS
        )
        if evidence > 1 and (fitting := self._having_all(named, other_methods)):
            return Guess(fitting, "its name and the methods that are called on it fit")
        if name in _COMMON_METHODS:
            return None
        if fitting := self._having_all(named, other_methods):
            return Guess(fitting, "", named=True)
        fitting = self._having_all(classes[""], other_methods)
        if fitting and other_methods - _COMMON_METHODS and evidence > 2:
            return Guess(fitting, "the methods that are called on it fit")
        return Guess(fitting or classes[""])

    def _having_all(self, classes: list[Class], names: set[str]) -> list[Class]:
        return (
            [cls for cls in classes if all(self.has_member(cls, name) for name in names)]
            if names
            else classes
        )

    def _classes_by_word(self, name: str) -> dict[str, list[Class]]:
        """The classes that have a method: all under "", and each under its `_words_for`."""
        if name not in self._by_method:
            owners = [] if name.startswith("__") else self._inference.index.definers[name]
            definers = [cls for cls in owners if type(cls.record.members[name]) is ir.FunctionRef]
            grouped = self._by_method[name] = {}
            for cls in dict.fromkeys(
                subclass
                for definer in definers
                for subclass in self._hierarchy.with_subclasses(definer)
            ):
                for word in self._words_for(cls):
                    grouped.setdefault(word, []).append(cls)
        return self._by_method[name]

    def _words_for(self, cls: Class) -> set[str]:
        """The words that may appear in the name of a variable that holds an instance of a class."""
        if cls not in self._words:
            hierarchy = self._hierarchy
            nouns = (_LAST_NOUN.search(ancestor.name) for ancestor in hierarchy.lineage(cls))
            found = (word.lower() for noun in nouns if noun for word in noun.groups(""))
            words = self._words[cls] = {"", *found}
            if any(
                map(hierarchy.is_nn_module, hierarchy.with_subclasses(cls)[:8])
            ):  # this includes mixins
                words.add(_ANY_NN_MODULE)
        return self._words[cls]


def _key_in_class(expr: ir.Expr) -> object:
    """Like `receiver_key`, but it tells the `self` of one class from that of another."""
    expr = ir.unwrap(expr)
    return (_key_in_class(expr.owner), expr.name) if type(expr) is ir.Attr else id(expr)


def _around(items: list[_Item], site: ir.CallSite, span_of: Callable[[_Item], ir.RawSpan]) -> slice:
    """The `_NEARBY` items around a call. If there are more, they must be sorted by their spans."""
    middle = bisect_left(items, site.raw_span, key=span_of) if len(items) > _NEARBY else 0
    start = max(0, min(middle - _NEARBY // 2, len(items) - _NEARBY))
    return slice(start, start + _NEARBY)
