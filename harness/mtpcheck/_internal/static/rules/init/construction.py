"""What building an instance does, in order: the constructors that run and what they set."""

from collections.abc import Iterator
from typing import Final, NamedTuple

from mtpcheck._internal.static.index.entities import Class, Function
from mtpcheck._internal.static.infer.hierarchy import is_network_base
from mtpcheck._internal.static.infer.program import Program
from mtpcheck._internal.static.infer.values import Outside
from mtpcheck._internal.static.parse import ir

_REGISTERS: Final = (
    "register_buffer",
    "register_parameter",
    "add_module",
    "add_sublayer",
    "add_parameter",
    "register_module",
)
_MOST_DEPTH: Final = 12


class Frame(NamedTuple):
    function: Function
    line: int
    guard: ir.Guard


class Step(NamedTuple):
    """`kind` is one of:

    - "set": attribute `name` gets `value`;
    - "register": `name` is registered with the network;
    - "enter": the `__init__` of `cls` starts;
    - "network": the `__init__` of torch's `Module` or Paddle's `Layer` runs;
    - "unknown": a constructor runs that is not in the tree.
    """

    kind: str
    frames: tuple[Frame, ...]  # outermost first
    name: str = ""
    value: ir.Expr = ir.UNKNOWN
    cls: Class | None = None

    @property
    def sets(self) -> bool:
        return self.kind in ("set", "register")


def is_constructor_call(site: ir.Site) -> bool:
    """`super().__init__(...)` or `Base.__init__(self, ...)`."""
    callee = site.call[1]
    if callee[0] != ir.ATTR or callee[2] != "__init__":
        return False
    given = ir.keyword(site.call, "self") or next(iter(site.call[2]), ir.UNKNOWN)
    return bool(callee[1][0] == ir.SUPER or ir.bare(given)[0] == ir.SELF)


class Construction:
    def __init__(self, program: Program, cls: Class) -> None:
        self._program, self._cls = program, cls

    def steps(self, function: Function, outer: tuple[Frame, ...] = ()) -> Iterator[Step]:
        owner = function.owner
        if len(outer) > _MOST_DEPTH or any(frame.function is function for frame in outer):
            return
        events: list[tuple[int, int, ir.Site | tuple[str, ir.Store]]] = [
            (site.span[0], 0, site) for site in function.sites
        ]
        for name in owner.record.attributes if owner else ():
            stores = owner.stores(name) if owner else []
            own = [s for s in stores if s.function == function.number and not s.partial]
            events += [(store.line, 1, (name, store)) for store in own]
        for line, _, event in sorted(events, key=lambda event: event[:2]):
            if isinstance(event, ir.Site):
                yield from self._call(function, event, (*outer, Frame(function, line, event.guard)))
            elif event[1].value[:2] != (ir.TYPED, ir.UNKNOWN):
                frames = (*outer, Frame(function, line, event[1].guard))
                yield Step("set", frames, event[0], event[1].value)

    def _call(self, function: Function, site: ir.Site, frames: tuple[Frame, ...]) -> Iterator[Step]:
        callee, given = site.call[1], site.call[2]
        if is_constructor_call(site):
            yield from self._constructor(self._search_order(function, site), frames)
        elif callee[0] == ir.ATTR and ir.bare(callee[1])[0] == ir.SELF:
            if callee[2] in _REGISTERS:
                name = given[0][1] if given and given[0][0] == ir.CONST else callee[2]
                yield Step("register", frames, str(name))
            elif helper := self._program.hierarchy.method(self._cls, callee[2]):
                yield from self.steps(helper, frames)

    def _search_order(self, function: Function, site: ir.Site) -> list[Class | str]:
        """The classes in which a constructor call looks for `__init__`."""
        hierarchy, through = self._program.hierarchy, site.call[1][1]
        named = self._program.inference.infer(
            function.module, through[1] if through[0] == ir.SUPER else through
        )
        first = named[0] if len(named) == 1 else None
        if through[0] == ir.SUPER:
            order = hierarchy.order(self._cls)
            return (
                order[order.index(first) + 1 :]
                if isinstance(first, Class) and first in order
                else ["?"]
            )
        if isinstance(first, Outside):
            return [first.name]
        return hierarchy.order(first) if isinstance(first, Class) else ["?"]

    def _constructor(self, order: list[Class | str], frames: tuple[Frame, ...]) -> Iterator[Step]:
        for each in order:
            if isinstance(each, str):
                yield Step("network" if is_network_base(each) else "unknown", frames, each)
                return
            if init := each.method("__init__"):
                yield Step("enter", frames, cls=each)
                yield from self.steps(init, frames)
                return
            if self._program.inference.constructors.generates_init(each):
                yield Step("unknown", frames, each.name)
                return
