"""A source tree with all that can be asked about it."""

from collections.abc import Callable, Mapping
from pathlib import Path

from mtpcheck._internal.static.index.cache import Cache
from mtpcheck._internal.static.index.discover import Layout
from mtpcheck._internal.static.index.entities import Module
from mtpcheck._internal.static.index.index import Index
from mtpcheck._internal.static.index.load import load
from mtpcheck._internal.static.infer.callees import Callees, Target
from mtpcheck._internal.static.infer.inference import Inference
from mtpcheck._internal.static.infer.receivers import Guess, Receivers
from mtpcheck._internal.static.infer.values import is_vague
from mtpcheck._internal.static.parse import ir


class Program:
    def __init__(self, index: Index) -> None:
        self.index = index
        self.inference = Inference(index)
        self.hierarchy = self.inference.hierarchy
        self.forget()

    def forget(self) -> None:
        """Become a program that has been asked nothing."""
        self.inference.forget()
        self.callees = Callees(self.inference)
        self.receivers = Receivers(self.inference)
        self._guessed: dict[tuple[object, ...], tuple[Target, ...]] = {}

    def guessed_targets(
        self, module: Module, callee: ir.Expr
    ) -> tuple[Guess | None, tuple[Target, ...]]:
        """What `receiver.name` may be, where inference cannot type the receiver."""
        name, owners = callee[2], self.inference.infer(module, callee[1])
        guess = self.receivers.guess(module, callee[1], name, owners) if is_vague(owners) else None
        if guess is None:
            return None, ()
        key = (name, *guess.classes)
        if key not in self._guessed:
            holders = dict.fromkeys(self.hierarchy.owner(cls, name) for cls in guess.classes)
            methods = (self.inference.members.of(cls.instance, name) for cls in holders if cls)
            callees = (callee for values in methods for callee in self.callees.of_all(values))
            self._guessed[key] = tuple(callee for callee in callees if isinstance(callee, Target))
        return guess, self._guessed[key]


def read_program(
    layout: Layout,
    root: Path,
    cache: Cache,
    progress: Callable[[str], None],
    contents: Mapping[str, bytes],
) -> Program:
    """`contents` stands in for the disk, for the files that it names."""
    return Program(Index(layout, *load(layout, cache, progress, contents), root, contents))
