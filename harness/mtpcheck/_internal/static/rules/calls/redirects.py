"""Recognises a method that a call does not reach as written, because something replaces it."""

from collections.abc import Iterator

from mtpcheck._internal.static.index.entities import Class, Function, Module
from mtpcheck._internal.static.infer.callees import Target
from mtpcheck._internal.static.infer.values import BoundMethod
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.rules.calls.candidates import Candidate, SuspectCall


def is_redirected(call: SuspectCall, candidate: Candidate) -> bool:
    """Whether the instance, or the code that makes its class, may replace the failing method."""
    function, cls = candidate.target.function, candidate.target.cls
    if candidate.cls and _is_set_on_class(call, candidate.cls):
        return True
    if function is None or function.owner is None or cls is None or candidate.target.is_partial:
        return False
    lineage = call.program.hierarchy.lineage(cls)
    return any(
        _is_replaced_on_instance(call, ancestor, function.name)
        or _is_rewritten(call, ancestor, function)
        for ancestor in lineage
    )


def _is_set_on_class(call: SuspectCall, cls: Class) -> bool:
    """Whether `__init_subclass__` assigns the called method."""
    return any(
        store.function == hook.number
        for ancestor in call.program.hierarchy.lineage(cls)
        if (hook := ancestor.method("__init_subclass__"))
        for store in ancestor.stores(call.method)
    )


def _is_replaced_on_instance(call: SuspectCall, cls: Class, name: str) -> bool:
    """Whether a method stores something under the name, to which the call may bind."""
    program = call.program
    record = cls.record
    if name != "__init__" and ("__class__" in record.attributes or cls.method("__getattribute__")):
        return True
    for store in cls.stores(name):
        callees = program.callees.of_all(program.inference.infer(cls.module, store.value))
        if not callees or any(
            not isinstance(callee, Target) or call.binds_to(callee) for callee in callees
        ):
            return True
    return any(
        type(target := ir.unwrap(write.target)) is ir.SelfRef
        and target.number == cls.number
        and _may_name(call, cls.module, write, name)
        for write in cls.module.indirect_writes()
    )


def _may_name(call: SuspectCall, module: Module, write: ir.IndirectWrite, name: str) -> bool:
    values = call.program.inference.infer(module, write.name)
    return any(getattr(value, "value", None) == name for value in values)


def _is_rewritten(call: SuspectCall, cls: Class, method: Function) -> bool:
    """Whether a decorator, a metaclass or `__init_subclass__` sets this method, or any by name."""
    for maker in _makers(call, cls):
        module = maker.module
        writes = [write for write in module.indirect_writes() if _is_inside(maker, write.function)]
        if any(
            type(write.name) is not ir.Const or write.name.value == method.name for write in writes
        ):
            return True
        if method.name != "__init__" and module.assigns(method.name):
            return True
        if maker.name == "__new__" and any(write.field is None for write in maker.writes):
            return True  # it changes the namespace of the class
        if maker.owner and maker.owner is not cls and maker.owner.stores(method.name):
            return True
    return False


def _makers(call: SuspectCall, cls: Class) -> Iterator[Function]:
    """The project's decorators, metaclasses and hooks that run when a class is defined."""
    program, record = call.program, cls.record
    if hook := cls.method("__init_subclass__"):
        yield hook
    metaclass = record.keywords.get("metaclass", ir.UNKNOWN)
    for expr in (metaclass, *map(ir.without_call, record.decorators)):
        for value in program.inference.infer(cls.module, expr):
            if isinstance(value, (Function, BoundMethod)):
                yield value if isinstance(value, Function) else value.function
            elif isinstance(value, Class):
                names = ("__new__", "__init__", "__call__")
                yield from filter(None, (program.hierarchy.method(value, name) for name in names))


def _is_inside(outer: Function, function: int) -> bool:
    while function >= 0 and function != outer.number:
        function = outer.module.function(function).record.outer
    return function >= 0
