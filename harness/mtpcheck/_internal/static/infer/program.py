"""A source tree, together with everything that the rules can ask about it."""

from collections.abc import Callable, Mapping
from pathlib import Path

from mtpcheck._internal.static.index.cache import Cache
from mtpcheck._internal.static.index.discover import Layout
from mtpcheck._internal.static.index.entities import Module
from mtpcheck._internal.static.index.index import Index
from mtpcheck._internal.static.index.load import load
from mtpcheck._internal.static.infer.callees import Callees, Target
from mtpcheck._internal.static.infer.inference import FlowInference, Inference
from mtpcheck._internal.static.infer.linking import link_classes
from mtpcheck._internal.static.infer.receivers import Guess, Receivers
from mtpcheck._internal.static.infer.values import is_incomplete
from mtpcheck._internal.static.parse import ir


class Program:
    """The index of a tree, and the inference over it."""

    def __init__(self, index: Index) -> None:
        self.index = index
        self.inference = Inference(index)
        self.hierarchy = self.inference.hierarchy
        link_classes(self.inference)
        self.reset()

    def reset(self, *, hide_tests: bool = False) -> None:
        """Drop every cached answer, so that later results cannot depend on earlier queries."""
        self.index.access_log.hides_tests = hide_tests
        self.inference.reset()
        self.flows = FlowInference(self.index, self.hierarchy)
        self.callees = Callees(self.inference)
        self.receivers = Receivers(self.inference)
        self._guessed: dict[tuple[object, ...], tuple[Target, ...]] = {}

    def guessed_targets(
        self, module: Module, callee: ir.Attr
    ) -> tuple[Guess | None, tuple[Target, ...]]:
        """Guess what `receiver.name` may be, if inference cannot type the receiver."""
        name, receivers = callee.name, self.inference.infer(module, callee.owner)
        if not is_incomplete(receivers):
            return None, ()
        guess = self.receivers.guess(module, callee.owner, name, receivers)
        if guess is None:
            return None, ()
        key = (name, *guess.classes)
        if key not in self._guessed:
            definers = dict.fromkeys(
                self.hierarchy.defining_class(cls, name) for cls in guess.classes
            )
            methods = (self.inference.members.of(cls.instance, name) for cls in definers if cls)
            callees = (found for values in methods for found in self.callees.of_all(values))
            self._guessed[key] = tuple(found for found in callees if isinstance(found, Target))
        return guess, self._guessed[key]


def read_program(
    layout: Layout,
    root: Path,
    cache: Cache,
    progress: Callable[[str], None],
    contents: Mapping[str, bytes],
) -> Program:
    """Load a tree. `contents` overrides the disk, for the files that it names."""
    return Program(Index(layout, load(layout, cache, progress, contents), root, contents))
