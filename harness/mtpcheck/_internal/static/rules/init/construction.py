"""Traces the construction of an instance: which constructors run, and what they set, in order."""

from collections.abc import Iterator
from typing import Final, Literal, NamedTuple

from mtpcheck._internal.static.index.entities import Class, Function
from mtpcheck._internal.static.infer.hierarchy import is_nn_module_base
from mtpcheck._internal.static.infer.program import Program
from mtpcheck._internal.static.infer.values import Outside
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.indirect_writes import REGISTER_METHODS

_MAX_CALL_DEPTH: Final = 12


class Frame(NamedTuple):
    """One entry of a call stack."""

    function: Function
    line: int
    guard: ir.Guard


class Step(NamedTuple):
    """One event during construction. `kind` is one of:

    - "set": attribute `name` gets `value`;
    - "register": `name` is registered as a buffer, parameter or submodule;
    - "enter": the `__init__` of `cls` starts;
    - "nn_module": the `__init__` of torch's `Module` or Paddle's `Layer` runs;
    - "unknown": a constructor runs whose code is not in the tree.
    """

    kind: Literal["set", "register", "enter", "nn_module", "unknown"]
    frames: tuple[Frame, ...]  # outermost first
    name: str = ""
    value: ir.Expr = ir.UNKNOWN
    cls: Class | None = None

    @property
    def sets_attribute(self) -> bool:
        return self.kind in ("set", "register")


class _Event(NamedTuple):
    line: int
    action: ir.CallSite | ir.Store
    attribute: str = ""  # for a store


def init_call_base(site: ir.CallSite) -> ir.Expr | None:
    """The `super()` of `super().__init__(...)`, or the `Base` of `Base.__init__(self, ...)`."""
    callee = site.call.callee
    if type(callee) is not ir.Attr or callee.name != "__init__":
        return None
    instance = site.call.keyword("self") or site.call.first_argument()
    is_on_self = type(callee.owner) is ir.Super or type(ir.unwrap(instance)) is ir.SelfRef
    return callee.owner if is_on_self else None


class Construction:
    """Traces the construction of an instance of one class."""

    def __init__(self, program: Program, cls: Class) -> None:
        self._program, self._cls = program, cls

    def steps(self, function: Function, stack: tuple[Frame, ...] = ()) -> Iterator[Step]:
        """The steps of a constructor or helper method, which `stack` has called."""
        if len(stack) > _MAX_CALL_DEPTH or any(frame.function is function for frame in stack):
            return
        events = [_Event(site.span.line, site) for site in function.sites]
        if owner := function.owner:
            events += [
                _Event(store.line, store, name)
                for name in owner.record.attributes
                for store in owner.stores(name)
                if store.function == function.number and not store.partial
            ]
        # The sort is stable, so the calls on a line stay ahead of the assignment.
        for line, action, attribute in sorted(events, key=lambda event: event.line):
            frames = (*stack, Frame(function, line, action.guard))
            if isinstance(action, ir.CallSite):
                yield from self._call_steps(function, action, frames)
            elif not ir.is_bare_annotation(action.value):
                yield Step("set", frames, attribute, action.value)

    def _call_steps(
        self, function: Function, site: ir.CallSite, frames: tuple[Frame, ...]
    ) -> Iterator[Step]:
        callee = site.call.callee
        if base := init_call_base(site):
            yield from self._constructor_steps(self._search_order(function, base), frames)
        elif type(callee) is ir.Attr and type(ir.unwrap(callee.owner)) is ir.SelfRef:
            if callee.name in REGISTER_METHODS:
                first = site.call.first_argument()
                name = first.value if type(first) is ir.Const else callee.name
                yield Step("register", frames, str(name))
            elif helper := self._program.hierarchy.method(self._cls, callee.name):
                yield from self.steps(helper, frames)

    def _search_order(self, function: Function, base: ir.Expr) -> list[Class | str]:
        """The classes in which `base.__init__` is looked up."""
        hierarchy = self._program.hierarchy
        values = self._program.inference.infer(
            function.module, base.after if type(base) is ir.Super else base
        )
        named = values[0] if len(values) == 1 else None
        if type(base) is ir.Super:
            mro = hierarchy.mro(self._cls)
            return (
                mro[mro.index(named) + 1 :] if isinstance(named, Class) and named in mro else ["?"]
            )
        if isinstance(named, Outside):
            return [named.name]
        return hierarchy.mro(named) if isinstance(named, Class) else ["?"]

    def _constructor_steps(
        self, mro: list[Class | str], frames: tuple[Frame, ...]
    ) -> Iterator[Step]:
        for base in mro:
            if isinstance(base, str):
                yield Step("nn_module" if is_nn_module_base(base) else "unknown", frames, base)
                return
            if init := base.method("__init__"):
                yield Step("enter", frames, cls=base)
                yield from self.steps(init, frames)
                return
            if self._program.inference.constructors.generates_init(base):
                yield Step("unknown", frames, base.name)
                return
