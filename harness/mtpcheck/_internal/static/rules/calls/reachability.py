"""Whether the instances of one class get to a line of code."""

import os
import re

from mtpcheck._internal.static.index.entities import Class, Function, Instance, Module
from mtpcheck._internal.static.infer.containers import is_mapping
from mtpcheck._internal.static.infer.members import is_property
from mtpcheck._internal.static.infer.parameters import argument_for
from mtpcheck._internal.static.infer.program import Program
from mtpcheck._internal.static.infer.values import NULL, Values, is_vague, union
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.conditions import HAS, facts_of
from mtpcheck._internal.static.parse.platforms import ALL

_DOUBLE = re.compile(r"Mock|Fake|Dummy|Stub")
_FEW_CALLERS = 8


def is_test_double(cls: Class) -> bool:
    return bool(_DOUBLE.search(cls.name)) or cls.module.path.rpartition(os.sep)[2].startswith(
        "test_"
    )


def is_for_a_platform(cls: Class) -> bool:
    """Such a class takes the place of its kin there, so all their callers are its callers."""
    return cls.module.platforms != ALL


def enclosing_method(module: Module, function: int) -> Function | None:
    while function >= 0:
        current = module.function(function)
        if current.owner:
            return current
        function = current.record.outer
    return None


def methods_of(program: Program, cls: Class) -> list[Function]:
    """The methods that an instance can run: its own, inherited ones and those under `super()`."""
    lineage = program.hierarchy.lineage(cls)
    names = dict.fromkeys(name for each in lineage for name in each.record.members)
    found = dict.fromkeys(filter(None, (program.hierarchy.method(cls, name) for name in names)))
    pending = list(found)
    while pending:
        for method in explicit_calls(program, cls, pending.pop()):
            if method not in found:
                found[method] = None
                pending.append(method)
    return list(found)


def explicit_calls(program: Program, cls: Class, method: Function) -> list[Function]:
    """The methods that one calls as `super().name()` or `Base.name(self)`."""
    lineage, found = program.hierarchy.lineage(cls), []
    for site in method.sites:
        callee = site.call[1]
        if callee[0] != ir.ATTR:
            continue
        if callee[1][0] == ir.SUPER and method.owner in lineage:
            named = program.inference.infer(method.module, callee[1][1])
            after = next((each for each in lineage if each in named), method.owner)
            rest = lineage[lineage.index(after) + 1 :]
        elif site.call[2] and site.call[2][0][0] == ir.SELF:
            named = program.inference.infer(method.module, callee[1])
            rest = [c for v in named if v in lineage for c in program.hierarchy.lineage(v)]
        else:
            continue
        found += [inherited for each in rest if (inherited := each.method(callee[2]))][:1]
    return found


def runs(program: Program, cls: Class, method: Function) -> bool:
    """False if the class overrides the method, or all the methods that call it."""
    usable = methods_of(program, cls)
    lineage = program.hierarchy.lineage(cls)
    everything = [m for each in lineage for name in each.record.members if (m := each.method(name))]

    def live(current: Function, seen: frozenset[Function]) -> bool:
        if current not in usable or current in seen:
            return False
        callers = [m for m in everything if current.name in m.record.reads and m is not current]
        return not callers or any(
            live(caller, seen | {current})
            and not ruled_out(program, cls, caller.record.reads[current.name][1])
            for caller in callers
        )

    return live(method, frozenset())


def only_borrows(program: Program, cls: Class) -> bool:
    """Whether it skips the constructor of a parent that is a working class.

    Such a class takes some methods from its parent, and is no substitute for it.
    """
    hierarchy = program.hierarchy
    ran, pending = set(), [hierarchy.method(cls, "__init__")]
    while pending:
        if (init := pending.pop()) and init not in ran:
            ran.add(init)
            pending += [
                each for each in explicit_calls(program, cls, init) if each.name == init.name
            ]
    return any(
        (init := parent.method("__init__"))
        and init not in ran
        and not hierarchy.is_abstract(parent)
        for parent in hierarchy.lineage(cls)
    )


def is_called_on(program: Program, cls: Class, method: Function) -> bool:
    """Whether some call of a method has a receiver that is seen to be of just this class."""
    inference = program.inference
    return any(
        call[1][0] == ir.ATTR and cls.instance in inference.infer(module, call[1][1])
        for module, call, _ in inference.parameters.calls_of(method)
    )


def serves_others(program: Program, cls: Class, method: Function) -> bool:
    """Whether each known call of a method is on an object that is built as some other class."""
    inference = program.inference
    receivers = [
        value
        for module, call, _ in inference.parameters.calls_of(method)
        if call[1][0] == ir.ATTR
        for value in inference.infer(module, call[1][1])
        if value is not NULL
    ]
    is_all_seen = len(program.index.callers[method.name]) <= _FEW_CALLERS
    return (is_all_seen and bool(receivers)) and all(
        type(each) is Instance and each.exact and each.cls is not cls for each in receivers
    )


def turns_off(program: Program, cls: Class, method: Function, guard: ir.Guard) -> bool:
    """Whether a branch needs an optional argument, and the class calls the method without it."""
    wanted = {name[:-1] for name, _, holds in facts_of(guard) if holds and name.endswith("?")}
    flags = [
        name
        for name, value in method.record.defaults.items()
        if name in wanted and value[:1] == (ir.CONST,) and not value[1]
    ]
    lineage = program.hierarchy.lineage(cls)
    below = lineage[: lineage.index(method.owner)] if flags and method.owner in lineage else []
    calls = [
        site.call
        for caller in methods_of(program, cls)
        if below and caller.owner in below
        for site in caller.sites
        if site.call[1][0] == ir.ATTR
        and site.call[1][1][0] == ir.SELF
        and site.call[1][2] == method.name
    ]
    return bool(calls) and all(
        None not in call[3] and not argument_for(method.signature, flags[0], call, 1)
        for call in calls
    )


def replaces_dispatch(program: Program, cls: Class, method: Function) -> bool:
    """Whether it overrides the `run` through which its base would get to `run_on_cpu`."""
    stem = method.name.partition("_")[0]
    entry = program.hierarchy.method(method.owner, stem) if method.owner else None
    return (
        entry is not None
        and entry.owner is not method.owner
        and not entry.is_placeholder
        and entry not in methods_of(program, cls)
    )


def reached_from(program: Program, cls: Class, starts: list[Function]) -> set[Function]:
    """Some methods of a class, and all those that they call on `self`."""
    found, pending = set(starts), list(starts)
    while pending:
        method = pending.pop()
        called = [program.hierarchy.method(cls, name) for name in method.record.reads]
        for other in (*called, *explicit_calls(program, cls, method)):
            if other and other not in found:
                found.add(other)
                pending.append(other)
    return found


def held_by(program: Program, holder: Class, expr: ir.Expr, depth: int = 4) -> Values:
    """What `self.x` or `self.x[i]` is for one class of `self`; nothing for other expressions."""
    expr, inference = ir.bare(expr), program.inference
    if expr[0] in (ir.INDEX, ir.ITEM):
        containers, is_index = inference.containers, expr[0] == ir.INDEX
        return union(
            containers.lookup(each, expr[2])
            if is_index and is_mapping(each)
            else containers.items((each,), None)
            for each in held_by(program, holder, expr[1], depth)
        )
    if expr[0] != ir.ATTR or expr[1][0] != ir.SELF:
        return ()
    getter = program.hierarchy.method(holder, expr[2])
    if getter and is_property(getter) and depth and len(getter.record.returns) == 1:
        inner = held_by(program, holder, getter.record.returns[0][0], depth - 1)
        if not is_vague(inner):
            return inner
    return inference.members.of(holder.instance, expr[2])


def ruled_out(program: Program, cls: Class, guard: ir.Guard) -> bool:
    """Whether a guard tests a member that is a constant of this class, and fails for it."""
    for name, options, holds in facts_of(guard):
        if name.startswith(HAS):
            if holds and not program.receivers.has(cls, name.removeprefix(HAS)):
                return True
            continue
        values = _constants(program, cls, name.rstrip("?"))
        outcomes = {bool(v) if name.endswith("?") else v in options for v in values}
        if outcomes == {not holds}:
            return True
    return False


def _constants(program: Program, cls: Class, name: str) -> list[object]:
    lineage = program.hierarchy.lineage(cls)
    owner = program.hierarchy.owner(cls, name)
    if owner is None or any(name in each.record.attributes for each in lineage):
        return []
    method = owner.method(name)
    if (
        method is None
        and any(field[0] == name for field in owner.record.fields)
        and program.inference.constructors.fields(owner)
    ):
        return []  # only a default
    exprs = (
        [value for value, _ in method.record.returns] if method else [owner.record.members[name]]
    )
    parts = [part for expr in exprs for part in ir.alternatives(expr)]
    return [part[1] for part in parts] if all(part[0] == ir.CONST for part in parts) else []
