"""The interface through which the resolvers recurse into inference as a whole."""

from typing import Protocol

from mtpcheck._internal.static.index.entities import Function, Module
from mtpcheck._internal.static.index.index import Index
from mtpcheck._internal.static.infer.budget import Budget
from mtpcheck._internal.static.infer.hierarchy import Hierarchy
from mtpcheck._internal.static.infer.values import Value, Values
from mtpcheck._internal.static.parse import ir


class Evaluator(Protocol):
    """What a resolver may ask of `Inference`.

    Inference is mutually recursive: an attribute may be a property, whose result is another
    attribute. Each resolver is given the resolvers below it directly, and reaches those above it
    only through these methods.
    """

    index: Index
    hierarchy: Hierarchy
    budget: Budget

    def infer(self, module: Module, expr: ir.Expr) -> Values:
        """What an expression of a module may hold."""

    def tested_classes(self, module: Module, classes: ir.Expr) -> Values:
        """The classes in the second argument of `isinstance`."""

    def function_result(self, function: Function) -> Values:
        """What a function may return, whatever its arguments."""

    def method_result(self, owner: Value, name: str) -> Values:
        """What a method of an object may return, whatever its arguments."""
