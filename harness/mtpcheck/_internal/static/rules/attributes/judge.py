"""Decides whether reading an attribute that some receiver lacks is an error, a warning or nothing.

It is an error if every class that the receiver can have lacks the attribute. It is also an error if
an object that lacks it is known to reach the read, and no condition on the way excludes that
object.
"""

import re
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from mtpcheck._internal.static.index.entities import AnySubclass, Class, Function, Instance, Module
from mtpcheck._internal.static.infer.narrowing import is_protocol
from mtpcheck._internal.static.infer.origins import Origins
from mtpcheck._internal.static.infer.program import Program
from mtpcheck._internal.static.infer.receivers import receiver_key
from mtpcheck._internal.static.infer.values import NONE_VALUE, Outside, Super, Unknown, Value
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.conditions import (
    HASATTR,
    catches,
    facts_of,
    may_select,
    platforms_of,
    required_flags,
    tested_names,
)
from mtpcheck._internal.static.rules.attributes.class_members import ClassMembers
from mtpcheck._internal.static.rules.attributes.module_members import ModuleMembers
from mtpcheck._internal.static.rules.factories import Factories
from mtpcheck._internal.static.rules.reachability import (
    can_run,
    enclosing_method,
    guard_fails_for,
    held_by,
    is_called_on,
    is_mock_class,
    is_only_called_conditionally,
    surely_runs,
)
from mtpcheck._internal.static.rules.rebinding import Use, rebinding_doubt

_EXPECTED: Final = ("AttributeError", "ImportError", "ModuleNotFoundError")
_MEANT_FOR_SUBCLASSES: Final = re.compile(r"Mix[iI]n|Base|Abstract|Interface")
# The attributes of a coroutine or a future. Inference confuses these with their eventual results.
_OF_AWAITABLES: Final = frozenset(
    {"add_done_callback", "cancel", "cancelled", "close", "done", "exception", "result", "send"}
)
# If a class has this many of the other attributes used on a receiver, it is the intended class.
_CONVINCING_USES: Final = 3
# If more related classes than this lack an attribute, the code is meant for only some of them.
_MAX_LACKING: Final = 8
_MOCKING_CALLS: Final = ("patch", "object", "setattr", "Mock", "MagicMock")


class Read(NamedTuple):
    """Where an attribute is read."""

    module: Module
    attribute: ir.Attr
    line: int
    function: int
    guard: ir.Guard


@dataclass
class Verdict:
    """The decision to report a read."""

    lacking: list[Class] | list[Module]
    having: list[Class] = field(default_factory=list)
    is_sure: bool = True
    why: str = ""  # the evidence for an error that is not obvious, or the doubt behind a warning


class _FileFacts:
    """Which objects one file inspects, as with `hasattr`, and which attributes it uses on each."""

    def __init__(self, module: Module) -> None:
        probes = module.flow.probes
        self.asked_about: dict[str, list[ir.Expr]] = {}  # by the name of an attribute
        self.probed: dict[tuple[int, object], set[str]] = {}  # "" stands for a test of the class
        for subject, asked, function in probes:
            self.probed.setdefault((function, receiver_key(subject)), set()).add(asked)
            self.asked_about.setdefault(asked, []).append(subject)
        self.taken_from_class = {
            attribute.name
            for attribute, *_ in module.flow.attribute_reads
            if type(attribute.owner) is ir.ClassRef or _is_class_of_object(attribute.owner)
        }
        self.used: dict[tuple[int, object], list[str]] = {}
        for attribute, _, function, _ in module.flow.attribute_reads:
            key = (function, receiver_key(attribute.owner))
            self.used.setdefault(key, []).append(attribute.name)


class Judge:
    """Judges the reads of one batch of files."""

    def __init__(self, program: Program, classes: ClassMembers, modules: ModuleMembers) -> None:
        self._program, self._hierarchy = program, program.hierarchy
        self._classes, self._modules = classes, modules
        self._factories = Factories(program)
        self._facts: dict[Module, _FileFacts] = {}
        self._is_swapped: dict[Module, bool] = {}

    def judge(self, read: Read) -> Verdict | None:
        """None if the read should not be reported."""
        module, guard = read.module, read.guard
        if module not in self._facts:
            self._facts[module] = _FileFacts(module)
        if not platforms_of(guard) or catches(guard, *_EXPECTED) or self._is_guarded(read):
            return None
        verdict = self._by_receiver(read)
        may_be_sure = verdict and (verdict.is_sure or module.is_test)
        if verdict and may_be_sure and (doubt := self._doubt_about_place(read, verdict)):
            verdict.is_sure, verdict.why = False, doubt
        return verdict

    def _is_guarded(self, read: Read) -> bool:
        """Whether the read is conditional, in a file that tests whether this attribute exists."""
        name = read.attribute.name
        if "TYPE_CHECKING" in required_flags(read.guard):
            return True
        subjects = self._facts[read.module].asked_about.get(name)
        if not subjects or all(_is_other_parameter(read.attribute.owner, s) for s in subjects):
            return False
        is_absent = ir.Fact(HASATTR + name, (True,), False) in facts_of(read.guard)
        return read.guard is not None and not is_absent

    def _doubt_about_place(self, read: Read, verdict: Verdict) -> str:
        module = read.module
        is_plain = verdict.is_sure and not verdict.having and read.guard is None
        if module.is_test and (not is_plain or any(map(module.has_call_named, _MOCKING_CALLS))):
            return "a test may use a mock here, or expect the error"
        if any("version" in name.lower() for name in tested_names(read.guard)):
            return "it is guarded by a test of a version or signature"
        use = Use(module, read.function, read.line, read.guard)
        if doubt := rebinding_doubt(self._program, use, (read.attribute.owner,)):
            return doubt
        if catches(read.guard, "Exception", "BaseException"):
            return "the code around it catches every exception"
        return ""

    def _by_receiver(self, read: Read) -> Verdict | None:
        module, (owner, name) = read.module, read.attribute.field_values()
        values = self._program.inference.infer(module, owner)
        if type(values[0]) is Super:
            return self._on_super(values[0].cls, name)
        if isinstance(owner, (ir.SelfRef, ir.ClsRef)):
            return self._on_self(read, module.classes[owner.number])
        if any(type(value) is Module for value in values):
            return self._on_modules(read, [v for v in values if v is not NONE_VALUE])
        if name in _OF_AWAITABLES and self._factories.is_coroutine(module, owner):
            return None
        if may_select(read.guard, ir.last_name(owner)) and all(
            self._some_class_declares(value, name) for value in values if value is not NONE_VALUE
        ):
            return None  # the usual case: a test has picked a subclass
        # A protocol does not say what else its implementations have.
        inference = (
            self._program.flows if any(map(is_protocol, values)) else self._program.inference
        )
        origins = Origins(inference, module, read.guard, _platforms(read))
        reaching = [origin.value for origin in origins.of(module, owner)]
        return self._on_objects(read, [v for v in dict.fromkeys(reaching) if v is not NONE_VALUE])

    def _some_class_declares(self, value: Value, name: str) -> bool:
        return any(self._classes.declares(cls, name) for cls in self._classes.classes_of(value))

    def _on_modules(self, read: Read, values: list[Value]) -> Verdict | None:
        modules, attribute = self._modules, read.attribute
        probed = self._facts[read.module].probed.get((read.function, receiver_key(attribute.owner)))
        if read.guard and any(
            asked and asked != attribute.name and not modules.declares(value, asked)
            for asked in probed or ()
            for value in values
            if type(value) is Module
        ):
            return None  # a test for another missing name excludes this version of the module
        lacking = [
            value
            for value in values
            if type(value) is Module
            and not modules.may_be_another(read.module, attribute, value)
            and not modules.may_be_built(read.module, attribute, value)
            and not modules.may_have(value, attribute.name)
        ]
        return Verdict(lacking) if len(lacking) == len(values) else None

    def _on_super(self, cls: Class, name: str) -> Verdict | None:
        users = self._hierarchy.with_subclasses(cls)
        if any(self._classes.follows(user, cls, name) for user in users):
            return None
        is_patched = self._classes.assignments.is_set_from_outside(cls, name)
        is_mixin = len(self._hierarchy.lineage(cls)) == 1 or self._awaits_subclasses(cls)
        return None if is_patched or is_mixin else Verdict([cls])

    def _on_self(self, read: Read, cls: Class) -> Verdict | None:
        """Judge a read on `self`, which may be any subclass that inherits the method."""
        program, name = self._program, read.attribute.name
        family = self._hierarchy.with_subclasses(cls)
        method = enclosing_method(read.module, read.function)
        if self._all_lack(family, name):
            if all(map(self._awaits_subclasses, family)) or self._is_switched_off(read, family):
                return None
            if method and self._may_be_lent(read, method):
                return Verdict([cls], [], False, "the method may be run on another class")
            return Verdict([cls])
        if method is None or may_select(read.guard) or method.number != read.function:
            return None
        having = [other for other in family if name in self._classes.names(other)]
        lacking = [
            other
            for other in family
            if not self._classes.declares(other, name)
            and not is_mock_class(other)
            and self._is_run_on(other, method)
            and not self._classes.may_have(other, name)
        ]
        if lacking and not any(guard_fails_for(program, cls, read.guard) for cls in lacking):
            return Verdict(lacking, having, why="that class inherits the code that reads it")
        return None

    def _may_be_lent(self, read: Read, method: Function) -> bool:
        """Whether the method may run on another class that has the attribute, as in `A.run(b)`."""
        facts = self._facts[read.module]
        is_taken = method.name in facts.taken_from_class and method.name != "__init__"
        return is_taken and self._exists_elsewhere(read.attribute.name)

    def _is_run_on(self, cls: Class, method: Function) -> bool:
        """Whether an object of exactly this class is seen to run a method."""
        program = self._program
        if self._hierarchy.is_abstract(cls) or not can_run(program, cls, method):
            return False
        is_used = not cls.subclasses and not self._awaits_subclasses(cls)
        return (is_used and surely_runs(program, cls, method)) or (
            not is_only_called_conditionally(program, method) and is_called_on(program, cls, method)
        )

    def _is_switched_off(self, read: Read, family: list[Class]) -> bool:
        return all(guard_fails_for(self._program, cls, read.guard) for cls in family)

    def _awaits_subclasses(self, cls: Class) -> bool:
        """Whether a class is a mixin or a base, whose subclasses may be outside the tree."""
        if cls.subclasses:
            return True
        if self._program.index.callers[cls.name]:
            return False
        methods = filter(None, map(cls.method, cls.record.members))
        is_bare = not (cls.bases or cls.record.decorators or cls.method("__init__"))
        return (
            cls.is_test
            or (is_bare and cls.module.content_read.count(cls.name.encode()) == 1)
            or bool(_MEANT_FOR_SUBCLASSES.search(cls.name))
            or not {"Protocol", "ABC"}.isdisjoint(map(ir.last_name, cls.record.bases))
            or any(method.is_placeholder for method in methods)
        )

    def _all_lack(self, classes: list[Class], name: str) -> bool:
        if any(self._classes.declares(cls, name) for cls in classes):
            return False
        return not any(self._classes.may_have(cls, name) for cls in classes)

    def _on_objects(self, read: Read, values: list[Value]) -> Verdict | None:
        name, classes_of = read.attribute.name, self._classes.classes_of
        objects: list[Value] = [
            value
            for value in values
            if isinstance(value, (Instance, AnySubclass, Class))
            if not is_mock_class(_class(value)) or _class(value).module is read.module
        ]
        undeclared = [
            value
            for value in objects
            if not any(self._classes.declares(cls, name) for cls in classes_of(value))
        ]
        if objects and len(undeclared) == len(objects):
            others = [value for value in values if value not in objects]
            return self._lacked_by_all(read, objects, others)
        return self._lacked_by_some(read, objects) if objects else None

    def _lacked_by_all(self, read: Read, objects: list[Value], rest: list[Value]) -> Verdict | None:
        """Judge a read for which none of the receiver's known classes declares the attribute."""
        module, (owner, name) = read.module, read.attribute.field_values()
        classes = [cls for value in objects for cls in self._classes.classes_of(value)]
        named = list(dict.fromkeys(map(_class, objects)))
        is_exact = all(map(_is_exact, objects))
        if not is_exact and all(map(self._awaits_subclasses, classes)):
            return None
        is_known_name = self._exists_elsewhere(name)
        if self._is_probed(read, classes) and not _is_narrowed(owner):
            return None
        siblings = self._siblings(read)
        misfits = min(sum(not self._classes.declares(c, s) for s in siblings) for c in classes)
        is_meant = len(siblings) >= _CONVINCING_USES and not misfits
        if not is_meant and any(type(value) is not Unknown for value in rest):
            return None  # it may be a tensor, a dictionary or anything else from outside the tree
        if not self._all_lack(classes, name):
            return None
        if (rest or not is_exact) and misfits > max(1, len(siblings) - misfits):
            return Verdict(named, [], False, "it lacks most of the attributes that are used here")
        if rest and (is_known_name or not (is_exact or len(siblings) > misfits)):
            return Verdict(named, [], False, "the receiver may also be something that has no type")
        if rest and all(map(self._is_fallback, named)):
            return Verdict(named, [], False, "it is an alternative to a class outside the tree")
        if any(map(self._may_be_swapped, named)):
            return Verdict(named, [], False, "other code replaces the classes of its module")
        subclasses = (sub for cls in named for sub in self._hierarchy.with_subclasses(cls)[1:])
        is_held = type(ir.unwrap(owner)) is ir.Attr or self._may_be_replaced(read) or not is_exact
        if is_held and any(name in self._classes.names(sub) for sub in subclasses):
            return Verdict(named, [], False, "a subclass has it, and may be the real receiver")
        if not is_known_name or (is_exact and not self._may_be_replaced(read)):
            return Verdict(named)
        if _is_narrowed(owner) or any(_is_named_after(owner, cls) for cls in named):
            return Verdict(named)
        flowing = [v for v in self._program.flows.infer(module, owner) if v is not NONE_VALUE]
        if any(self._some_class_declares(value, name) for value in flowing):
            return self._lacked_by_some(read, objects)
        is_confirmed = flowing and not is_exact and all(map(_is_exact, flowing))
        if is_confirmed or (not misfits and not self._has_rival(name, siblings)):
            return Verdict(named)
        return Verdict(named, [], False, "another class has it, and may be the real receiver")

    def _is_fallback(self, cls: Class) -> bool:
        """Whether some code imports a class's name either from a library or from the tree."""
        callees = (
            self._program.inference.infer(module, call.callee)
            for module in self._program.index.callers[cls.name]
            for call in module.calls_named(cls.name)
        )
        return any(cls in values and Outside in map(type, values) for values in callees)

    def _may_be_swapped(self, cls: Class) -> bool:
        """Whether any code replaces a class of this class's file, with `module.Name = Other`."""
        if cls.module not in self._is_swapped:
            infer, assigners = self._program.inference.infer, self._program.index.assigners
            self._is_swapped[cls.module] = any(
                Module in map(type, infer(writer, target))
                for other in cls.module.classes
                for writer in assigners[other.name]
                for target, _ in writer.writes_to(other.name)
            )
        return self._is_swapped[cls.module]

    def _exists_elsewhere(self, name: str) -> bool:
        index = self._program.index
        is_common = self._program.receivers.is_common_method(name)
        return is_common or bool(index.definers[name] or index.storers[name])

    def _has_rival(self, name: str, siblings: list[str]) -> bool:
        """Whether some other class has this attribute, and all the others used on the receiver."""
        index, declares = self._program.index, self._classes.declares
        if self._program.receivers.is_common_method(name):
            return len(siblings) < 2
        rivals = (*index.definers[name], *index.storers[name])
        return any(all(declares(cls, other) for other in siblings) for cls in rivals)

    def _may_be_replaced(self, read: Read) -> bool:
        """Whether other code may put an object of another class where the receiver comes from."""
        return any(
            (type(source) is ir.Param and may_select(read.guard) and not self._has_one_call(read))
            or (type(source) is ir.Attr and bool(self._program.index.assigners[source.name]))
            or type(source) in (ir.Subscript, ir.Item)
            for source in ir.alternatives(read.attribute.owner, latest=True)
        )

    def _has_one_call(self, read: Read) -> bool:
        """Whether the function of a read is called by name in just one place."""
        if read.function < 0:
            return False
        name = read.module.function(read.function).name
        callers = self._program.index.callers[name]
        return len(callers) == 1 and len(callers[0].calls_named(name)) == 1

    def _is_probed(self, read: Read, classes: list[Class]) -> bool:
        """Whether the function tests the receiver, in a way that these classes may not pass."""
        key = (read.function, receiver_key(read.attribute.owner))
        asked = self._facts[read.module].probed.get(key, ()) if read.guard else ()
        found = [fact.name for fact in facts_of(read.guard) if fact.holds] if asked else []
        return any(
            HASATTR + name not in found or any(name not in self._classes.names(c) for c in classes)
            for name in asked
            if name != read.attribute.name
        )

    def _siblings(self, read: Read) -> list[str]:
        """Some of the other attributes that the function uses on the receiver."""
        key = (read.function, receiver_key(read.attribute.owner))
        used = self._facts[read.module].used.get(key, [])[:20]
        return [name for name in dict.fromkeys(used) if name != read.attribute.name]

    def _lacked_by_some(self, read: Read, objects: list[Value]) -> Verdict | None:
        """Judge a read for which only some of the receiver's classes declare the attribute."""
        program, (owner, name) = self._program, read.attribute.field_values()
        declares, classes = self._classes.declares, list(map(_class, objects))
        if may_select(read.guard, ir.last_name(owner)) or self._is_probed(read, classes):
            return None
        method = enclosing_method(read.module, read.function)
        if method and ir.is_self_attribute(owner) and (verdict := self._by_holder(read, method)):
            return verdict
        siblings = self._siblings(read)
        every = [cls for value in objects for cls in self._classes.classes_of(value)]
        if sum(not declares(cls, name) for cls in every) > _MAX_LACKING:
            return None
        made, _, is_direct = self._factories.products(read.module, owner, read.guard)
        if not is_direct or any(map(self._hierarchy.is_nn_module, made)):
            return None  # the models that one loader returns have many different roles
        having = [cls for cls in made if declares(cls, name)]
        lacking = [cls for cls in made if cls not in having and not is_mock_class(cls)]
        # A class that lacks other methods of this receiver too is meant for other callers.
        called = {use.name for use in program.receivers.uses(read.module, owner)[:200]}
        siblings += called - {name, "__call__"}
        lacking = [cls for cls in lacking if all(declares(cls, other) for other in siblings)]
        lacking = [cls for cls in lacking if any(self._are_akin(cls, other) for other in having)]
        if not lacking or len(lacking) > len(having):
            return None
        if read.function >= 0:
            function = read.module.function(read.function)
            if is_only_called_conditionally(program, function):
                return None
        if lacking := [cls for cls in lacking if not self._classes.may_have(cls, name)]:
            return Verdict(lacking, having, why="a factory or a registry can return that class")
        return None

    def _are_akin(self, first: Class, second: Class) -> bool:
        """Whether two classes share a base or a member, and so may be meant for the same role."""
        lineage, names = self._hierarchy.lineage, self._classes.names
        shared = [name for name in names(first) & names(second) if not name.startswith("__")]
        return bool(shared) or not set(lineage(first)).isdisjoint(lineage(second))

    def _by_holder(self, read: Read, method: Function) -> Verdict | None:
        """Judge `self.x.name` for each subclass, which may hold another class in `self.x`."""
        program, (owner, name) = self._program, read.attribute.field_values()
        assert method.owner is not None
        for holder in self._hierarchy.with_subclasses(method.owner):
            held = held_by(program, holder, owner.name)
            classes = self._hierarchy.classes_of(held)
            if (
                held
                and all(map(_is_exact, held))
                and not any(self._classes.declares(cls, name) for cls in classes)
                and self._is_run_on(holder, method)
                and self._all_lack(classes, name)
            ):
                why = f"{holder.name} inherits this code, and holds that class in '{owner.name}'"
                return Verdict(classes, [], True, why)
        return None


def _platforms(read: Read) -> int:
    mask = platforms_of(read.guard)
    return mask & read.module.platforms or mask


def _class(value: Value) -> Class:
    assert isinstance(value, (Class, Instance, AnySubclass))
    return value if isinstance(value, Class) else value.cls


def _is_exact(value: Value) -> bool:
    return type(value) is Class or (type(value) is Instance and value.exact)


def _is_other_parameter(first: ir.Expr, second: ir.Expr) -> bool:
    """Whether two expressions are different parameters of one function."""
    first, second = ir.unwrap(first), ir.unwrap(second)
    if type(first) is not ir.Param or type(second) is not ir.Param:
        return False
    return first.function == second.function and first.name != second.name


def _is_class_of_object(expr: ir.Expr) -> bool:
    """Whether an expression is `type(x)` or `x.__class__`."""
    return ir.last_name(ir.without_call(expr)) == ("type" if type(expr) is ir.Call else "__class__")


def _is_named_after(receiver: ir.Expr, cls: Class) -> bool:
    """Whether a receiver has the whole name of a class, as `cache_config` has `CacheConfig`'s."""
    name = ir.last_name(receiver).strip("_")
    return "_" in name and name.replace("_", "") == cls.name.lower()


def _is_narrowed(receiver: ir.Expr) -> bool:
    """Whether the last thing known about a receiver is that it passed an `isinstance` test."""
    return type(receiver) is ir.Narrow and receiver.holds
