"""Decides whether instances of a given class can reach a line of inherited code."""

import os
import re
from collections.abc import Callable, Iterable

from mtpcheck._internal.static.index.entities import Class, Function, Instance, Module
from mtpcheck._internal.static.infer.arguments import argument_for
from mtpcheck._internal.static.infer.members import is_property
from mtpcheck._internal.static.infer.program import Program
from mtpcheck._internal.static.infer.receivers import receiver_key
from mtpcheck._internal.static.infer.values import (
    NONE_VALUE,
    Constant,
    Values,
    is_incomplete,
    is_mapping,
    union,
)
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.conditions import (
    HASATTR,
    facts_of,
    may_select,
    required_flags,
)
from mtpcheck._internal.static.parse.platforms import ALL

_MOCK_NAME = re.compile(r"Mock|Fake|Dummy|Stub")
_FEW_CALLERS = 8


def is_mock_class(cls: Class) -> bool:
    """Whether a class is a test double, judging by its name or that of its file."""
    file_name = cls.module.path.rpartition(os.sep)[2]
    return bool(_MOCK_NAME.search(cls.name)) or file_name.startswith("test_")


def is_platform_specific(cls: Class) -> bool:
    """Whether a class is in a file that is named after a platform.

    On that platform it replaces its sibling classes, so all of their callers call it too.
    """
    return cls.module.platforms != ALL


def enclosing_method(module: Module, function: int) -> Function | None:
    """The method that is or contains a function."""
    while function >= 0:
        current = module.function(function)
        if current.owner:
            return current
        function = current.record.outer
    return None


def methods_of(program: Program, cls: Class) -> list[Function]:
    """The methods that an instance can run: its own, inherited ones and those under `super()`."""
    lineage = program.hierarchy.lineage(cls)
    names = dict.fromkeys(name for ancestor in lineage for name in ancestor.record.members)
    found = dict.fromkeys(filter(None, (program.hierarchy.method(cls, name) for name in names)))
    pending = list(found)
    while pending:
        for method in base_calls(program, cls, pending.pop()):
            if method not in found:
                found[method] = None
                pending.append(method)
    return list(found)


def base_calls(program: Program, cls: Class, method: Function) -> list[Function]:
    """What a method calls as `super().name()` or `Base.name(self)`, for an instance of `cls`."""
    hierarchy, infer = program.hierarchy, program.inference.infer
    lineage, called = hierarchy.lineage(cls), []
    for site in method.sites:
        callee = site.call.callee
        if type(callee) is not ir.Attr:
            continue
        if type(callee.owner) is ir.Super and method.owner in lineage:
            named = infer(method.module, callee.owner.after)
            after = next((ancestor for ancestor in lineage if ancestor in named), method.owner)
            searched = lineage[lineage.index(after) + 1 :]
        elif type(site.call.first_argument()) is ir.SelfRef:
            bases = [value for value in infer(method.module, callee.owner) if value in lineage]
            searched = [ancestor for base in bases for ancestor in hierarchy.lineage(base)]
        else:
            continue
        called += [found for base in searched if (found := base.method(callee.name))][:1]
    return called


def can_run(program: Program, cls: Class, method: Function) -> bool:
    """False if a class overrides an inherited method, or all the methods that call it."""
    usable = methods_of(program, cls)
    all_methods = [
        defined
        for ancestor in program.hierarchy.lineage(cls)
        for name in ancestor.record.members
        if (defined := ancestor.method(name))
    ]

    def is_live(current: Function, visited: frozenset[Function]) -> bool:
        if current not in usable or current in visited:
            return False
        callers = [
            other
            for other in all_methods
            if current.name in other.record.reads and other is not current
        ]
        return not callers or any(
            is_live(caller, visited | {current})
            and not guard_fails_for(program, cls, caller.record.reads[current.name].guard)
            for caller in callers
        )

    return is_live(method, frozenset())


def skips_parent_init(program: Program, cls: Class) -> bool:
    """Whether a class skips the constructor of a parent that is not abstract.

    Such a class borrows some methods from its parent, but is not a substitute for it.
    """
    hierarchy = program.hierarchy
    ran, pending = set(), [hierarchy.method(cls, "__init__")]
    while pending:
        if (init := pending.pop()) and init not in ran:
            ran.add(init)
            pending += [
                called for called in base_calls(program, cls, init) if called.name == init.name
            ]
    return any(
        (init := parent.method("__init__"))
        and init not in ran
        and not hierarchy.is_abstract(parent)
        for parent in hierarchy.lineage(cls)
    )


def is_called_on(program: Program, cls: Class, method: Function) -> bool:
    """Whether some call of a method has a receiver that is known to be exactly this class."""
    inference = program.inference
    return any(
        type(call.callee) is ir.Attr
        and cls.instance in inference.infer(module, call.callee.owner)
        and not _is_refused_earlier(program, cls, module, call)
        for module, call, _ in inference.parameters.calls_of(method)
    )


def _is_refused_earlier(program: Program, cls: Class, module: Module, call: ir.Call) -> bool:
    """Whether every path to a call first calls something on its receiver that a class refuses."""
    assert type(call.callee) is ir.Attr
    site = next((site for site in module.sites_named(call.callee.name) if site.call is call), None)
    if site is None:
        return False
    receiver, enclosing = receiver_key(call.callee.owner), [None, *ir.conditions(site.guard)]
    return any(
        type(callee := earlier.call.callee) is ir.Attr
        and receiver_key(callee.owner) == receiver
        and any(earlier.guard is guard for guard in enclosing)
        and (method := program.hierarchy.method(cls, callee.name))
        and _refuses(program, method, module, earlier.call)
        for earlier in module.sites_by_function[site.function]
        if earlier.span.end_line < site.span.line
    )


def _refuses(program: Program, method: Function, module: Module, call: ir.Call) -> bool:
    """Whether a method always raises, or only returns without an option that the call turns on."""
    record = method.record
    if record.body == "raises":
        return True
    for name in method.signature.optional if record.returns else ():
        argument = argument_for(method.signature, name, call, 1)
        is_off = {ir.Fact(f"{name}?", (True,), False), ir.Fact(name, (None,), True)}
        if argument and all(is_off.intersection(facts_of(guard)) for _, guard in record.returns):
            values = program.inference.infer(module, argument)
            if values and all(type(value) is Constant and value.value for value in values):
                return True
    return False


def is_only_called_on_others(program: Program, cls: Class, method: Function) -> bool:
    """Whether every known call of a method is on an instance of some other class."""
    inference = program.inference
    receivers = [
        value
        for module, call, _ in inference.parameters.calls_of(method)
        if type(call.callee) is ir.Attr
        for value in inference.infer(module, call.callee.owner)
        if value is not NONE_VALUE
    ]
    all_calls_seen = len(program.index.callers[method.name]) <= _FEW_CALLERS
    return (all_calls_seen and bool(receivers)) and all(
        type(receiver) is Instance and receiver.exact and receiver.cls is not cls
        for receiver in receivers
    )


def never_enables_branch(program: Program, cls: Class, method: Function, guard: ir.Guard) -> bool:
    """Whether a branch needs an optional argument that the class never passes to the method."""
    required = required_flags(guard)
    flags = [
        name
        for name, default in method.record.defaults.items()
        if name in required and ir.is_falsy_constant(default)
    ]
    lineage = program.hierarchy.lineage(cls)
    subclasses = lineage[: lineage.index(method.owner)] if flags and method.owner in lineage else []
    calls = [
        site.call
        for caller in methods_of(program, cls)
        if caller.owner in subclasses
        for site in caller.sites
        if ir.is_self_attribute(site.call.callee) and site.call.callee.name == method.name
    ]
    return bool(calls) and all(
        None not in call.keyword_names and not argument_for(method.signature, flags[0], call, 1)
        for call in calls
    )


def replaces_dispatch(program: Program, cls: Class, method: Function) -> bool:
    """Whether a class overrides the `run` through which its base would reach `run_on_cpu`."""
    stem = method.name.partition("_")[0]
    entry = program.hierarchy.method(method.owner, stem) if method.owner else None
    return (
        entry is not None
        and entry.owner is not method.owner
        and not entry.is_placeholder
        and entry not in methods_of(program, cls)
    )


def transitive_self_calls(
    program: Program,
    cls: Class,
    starts: Iterable[Function | None],
    follows: Callable[[ir.Guard], bool] = lambda guard: True,
) -> set[Function]:
    """Some methods of a class, and all methods that they call on `self`, directly or not.

    `follows` says, by the guard of a call, whether that call counts.
    """
    pending = list(filter(None, starts))
    found = set(pending)
    while pending:
        method = pending.pop()
        called = [
            program.hierarchy.method(cls, name)
            for name, read in method.record.reads.items()
            if any(map(follows, read.all_guards))
        ]
        for other in (*called, *base_calls(program, cls, method)):
            if other and other not in found:
                found.add(other)
                pending.append(other)
    return found


def surely_runs(program: Program, cls: Class, method: Function) -> bool:
    """Whether a class's constructor, `forward` or own methods call a method unconditionally."""
    starts = [
        *map(cls.method, cls.record.members),
        *(program.hierarchy.method(cls, name) for name in ("__init__", "forward", "__call__")),
    ]
    return method in transitive_self_calls(
        program, cls, starts, follows=lambda guard: not may_select(guard)
    )


def is_only_called_conditionally(program: Program, function: Function, depth: int = 2) -> bool:
    """Whether every known call of a function is conditional, directly or through its callers."""
    sites = [
        (module, site)
        for module, call, _ in program.inference.parameters.calls_of(function)
        for site in module.sites_named(ir.last_name(call.callee) or function.name)
        if site.call is call
    ]

    def is_in_branch(module: Module, site: ir.CallSite) -> bool:
        callee = ir.unwrap(site.call.callee)
        if may_select(site.guard, ir.last_name(callee.owner) if type(callee) is ir.Attr else ""):
            return True
        caller = module.function(site.function) if site.function >= 0 and depth > 1 else None
        return caller is not None and is_only_called_conditionally(program, caller, depth - 1)

    return bool(sites) and all(is_in_branch(module, site) for module, site in sites)


def held_by(program: Program, holder: Class, name: str) -> Values:
    """What the methods that a class runs put into an attribute, apart from None.

    What its own constructor always assigns replaces what those of its bases do.
    """
    runs, found, is_replaced = methods_of(program, holder), [], False
    for cls in program.hierarchy.lineage(holder):
        always = False
        for store in cls.stores(name):
            setter = cls.module.function(store.function) if store.function >= 0 else None
            if setter in runs and not (is_replaced and setter and setter.name == "__init__"):
                found.append(program.inference.infer(cls.module, store.value))
                always |= setter is cls.method("__init__") and not may_select(store.guard)
        is_replaced |= always
    return tuple(value for value in union(found) if value is not NONE_VALUE)


def attribute_values(program: Program, holder: Class, expr: ir.Expr, depth: int = 4) -> Values:
    """What `self.x` or `self.x[i]` holds if `self` is exactly `holder`.

    Empty for any other expression. `depth` limits how many properties are followed.
    """
    expr, containers = ir.unwrap(expr), program.inference.containers
    if type(expr) is ir.Subscript:
        return union(
            containers.lookup(value, expr.key)
            if is_mapping(value)
            else containers.items((value,), None)
            for value in attribute_values(program, holder, expr.container, depth)
        )
    if type(expr) is ir.Item:
        return containers.items(attribute_values(program, holder, expr.iterable, depth), None)
    if not ir.is_self_attribute(expr):
        return ()
    getter = program.hierarchy.method(holder, expr.name)
    if getter and is_property(getter) and depth and len(getter.record.returns) == 1:
        returned = attribute_values(program, holder, getter.record.returns[0].value, depth - 1)
        if not is_incomplete(returned):
            return returned
    return program.inference.members.of(holder.instance, expr.name)


def guard_fails_for(program: Program, cls: Class, guard: ir.Guard) -> bool:
    """Whether a guard tests a member that is constant for this class, and the test fails."""
    for name, options, holds in facts_of(guard):
        if name.startswith(HASATTR):
            if holds and not program.receivers.has_member(cls, name.removeprefix(HASATTR)):
                return True
            continue
        values = _constant_values(program, cls, name.rstrip("?"))
        outcomes = {bool(value) if name.endswith("?") else value in options for value in values}
        if outcomes == {not holds}:
            return True
    return False


def _constant_values(program: Program, cls: Class, name: str) -> list[object]:
    """The literals that a class attribute holds or a method returns. Empty if it may vary."""
    lineage = program.hierarchy.lineage(cls)
    definer = program.hierarchy.defining_class(cls, name)
    if definer is None or any(name in ancestor.record.attributes for ancestor in lineage):
        return []
    method = definer.method(name)
    if (
        method is None
        and any(field.name == name for field in definer.record.fields)
        and program.inference.constructors.dataclass_spec(definer)
    ):
        return []  # the value is only a field's default
    options = method.record.returned() if method else ir.alternatives(definer.record.members[name])
    literals = [option.value for option in options if type(option) is ir.Const]
    return literals if len(literals) == len(options) else []
