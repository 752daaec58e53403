"""Finds the classes that a factory or a registry hands to a receiver."""

from collections.abc import Iterator
from typing import NamedTuple

from mtpcheck._internal.static.index.entities import AnySubclass, Class, Function, Instance, Module
from mtpcheck._internal.static.infer.origins import Origins
from mtpcheck._internal.static.infer.program import Program
from mtpcheck._internal.static.infer.values import BoundMethod, Unknown, is_mapping
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.conditions import platforms_of

_MAX_STEPS = 4  # from a receiver back to the call that made it


class Products(NamedTuple):
    """The classes that a factory or a registry may give to one receiver."""

    classes: list[Class]
    ruled_out: list[Class]  # also possible, but a literal such as "eagle" selects another
    # Whether these are the only classes, and none comes through a parameter.
    is_direct: bool = False


class Factories:
    """Follows a receiver back to the call that made it, and asks what that call can return."""

    def __init__(self, program: Program) -> None:
        self._program = program

    def products(self, module: Module, receiver: ir.Expr, guard: ir.Guard) -> Products:
        """The classes that are made or looked up for a receiver, whatever it is declared as."""
        flows = self._program.flows
        calls = list(self._making_calls(module, receiver, _MAX_STEPS))
        made = {value for found, call in calls for value in flows.infer(found, call)}
        if not any(type(value) in (Instance, Class, AnySubclass) for value in made):
            return Products([], [])
        platforms = platforms_of(guard) & module.platforms or platforms_of(guard)
        origins = Origins(flows, module, guard, platforms).of(module, receiver)
        classes = [
            cls
            for value, _ in origins
            if isinstance(value, (Instance, Class, AnySubclass)) and value in made
            for cls in self._concrete(value)
        ]
        classes = [cls for cls in dict.fromkeys(classes) if cls.module.platforms & platforms]
        direct_calls = list(self._making_calls(module, receiver, _MAX_STEPS, False))
        is_direct = len(calls) == len(direct_calls) and all(
            type(value) is not Unknown for value, _ in origins
        )
        keys = [_literals(call) for _, call in calls]
        if all(keys):
            named = [cls for cls in classes if self._keys_of(cls) & set().union(*keys)]
            if named:
                return Products(named, [cls for cls in classes if cls not in named], is_direct)
        return Products(classes, [], is_direct)

    def _concrete(self, value: Instance | Class | AnySubclass) -> list[Class]:
        """The concrete classes of a value.

        A base that registers its subclasses in `__init_subclass__` stands for all of them.
        """
        hierarchy = self._program.hierarchy
        if isinstance(value, Class):
            return [value]
        if isinstance(value, Instance) and value.exact:
            return [value.cls]
        if not value.cls.method("__init_subclass__"):
            return []
        subclasses = hierarchy.with_subclasses(value.cls)[1:]
        return [cls for cls in subclasses if not hierarchy.is_abstract(cls)]

    def _making_calls(
        self, module: Module, expr: ir.Expr, steps: int, through_parameters: bool = True
    ) -> Iterator[tuple[Module, ir.Expr]]:
        """The lookups and calls that an expression comes from, but not a plain `SomeClass()`."""
        infer = self._program.flows.infer
        for source in ir.alternatives(expr, latest=True) if steps else ():
            if type(source) is ir.Call:
                callees = infer(module, source.callee)
                is_plain = len(callees) == 1 and type(callees[0]) is Class
                if not is_plain and ir.SelfRef in map(type, source.args):
                    # A factory that is passed its caller picks a class that suits the caller.
                    continue
                if not is_plain or type(ir.unwrap(source.callee)) is ir.Subscript:
                    yield module, source
            elif type(source) is ir.Subscript:
                is_choice = type(source.key) is not ir.Const  # and not the field of a record
                if is_choice and any(map(is_mapping, infer(module, source.container))):
                    yield module, source
            elif through_parameters or type(source) is not ir.Param:
                for place, earlier in self._step_back(module, source):
                    yield from self._making_calls(place, earlier, steps - 1, through_parameters)

    def _step_back(self, module: Module, expr: ir.Expr) -> Iterator[tuple[Module, ir.Expr]]:
        """The expressions that are assigned to a global, loop variable, attribute or parameter."""
        inference = self._program.inference
        if type(expr) is ir.Global and (bound := module.global_named(expr.name)):
            yield module, bound
        elif type(expr) is ir.Item and expr.position is None:
            for items in ir.alternatives(expr.iterable):
                if isinstance(items, (ir.List, ir.Tuple)):
                    yield from ((module, item) for item in items.items)
        elif type(expr) is ir.Attr:
            for owner in inference.infer(module, expr.owner):
                for cls in (
                    inference.hierarchy.lineage(owner.cls) if type(owner) is Instance else ()
                ):
                    yield from ((cls.module, store.value) for store in cls.stores(expr.name))
        elif type(expr) is ir.Param:
            yield from inference.parameters.arguments(module.function(expr.function), expr.name)

    def _keys_of(self, cls: Class) -> set[object]:
        """The literals under which a class may be registered."""
        record, module = cls.record, cls.module
        written = [*map(ir.unwrap, record.members.values()), *record.keywords.values()]
        keys = {key for expr in written if (key := ir.literal_key(expr)) is not None}
        calls = [decorator for decorator in record.decorators if type(decorator) is ir.Call]
        calls += [
            site.call
            for site in module.sites_by_function.get(-1, ())
            if ir.ClassRef(cls.number) in (*site.call.args, *site.call.keyword_values)
        ]
        return keys.union(*map(_literals, calls))

    def is_coroutine(self, module: Module, expr: ir.Expr) -> bool:
        """Whether an expression is a call, and every function that it can reach is `async def`."""
        for call in ir.alternatives(expr, latest=True):
            if type(call) is not ir.Call:
                return False
            callees = self._program.inference.infer(module, call.callee)
            functions = [c.function if type(c) is BoundMethod else c for c in callees]
            if not functions or not all(
                type(function) is Function
                and function.record.is_async
                and function.returns_as_written
                and not function.record.yields
                for function in functions
            ):
                return False
        return True


def _literals(expr: ir.Expr) -> set[object]:
    """The literals in a call, and in what it calls: the "a" of `find("a")()` and `table["a"]()`."""
    expr = ir.unwrap(expr)
    if type(expr) is ir.Subscript:
        return {ir.literal_key(expr.key)} - {None}
    if type(expr) is not ir.Call:
        return set()
    keys = set(map(ir.literal_key, (*expr.args, *expr.keyword_values))) - {None}
    return keys | _literals(expr.callee)
