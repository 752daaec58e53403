"""The signatures that a call may have to bind to."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Final, TypeAlias

from mtpcheck._internal.static.index.entities import Class, Family, Function, Instance, Module
from mtpcheck._internal.static.index.signature import Signature
from mtpcheck._internal.static.infer import kernels
from mtpcheck._internal.static.infer.decorators import Decorators
from mtpcheck._internal.static.infer.inference import Inference
from mtpcheck._internal.static.infer.values import (
    OUTSIDE,
    Bound,
    Constant,
    Launch,
    Operator,
    Outside,
    Partial,
    Producer,
    Super,
    Unknown,
    Value,
    Values,
    unknown,
)
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.platforms import ALL
from mtpcheck._internal.worker.kernels.cuda.declarations import schema_signature


@dataclass(slots=True, eq=False)
class Target:
    title: str
    signature: Signature
    path: str
    line: int
    implicit: int = 0  # arguments that are put in front of the call's own
    function: Function | None = None
    cls: Class | None = None  # the class that it was found through
    kind: str = "function"  # or "constructor", "kernel", "operator"
    platforms: int = ALL
    direct: bool = True  # False if the call's arguments are not all that it gets
    preset: tuple[str, ...] = ()  # keywords that `functools.partial` adds


Callee: TypeAlias = Target | Outside | Unknown

HIDDEN: Final = unknown("a decorator, metaclass or computed base hides its signature")
_UNREADABLE: Final = unknown("its C++ declaration cannot be read")


class Callees:
    def __init__(self, inference: Inference) -> None:
        self._inference = inference
        self._hierarchy = inference.hierarchy
        self._decorators = Decorators(inference)
        self._constructors = inference.constructors
        self._known: dict[object, tuple[Callee, ...]] = {}

    def of_all(self, values: Values, platforms: int = ALL) -> tuple[Callee, ...]:
        if len(values) == 1:
            return self.of(values[0], platforms)
        return tuple(callee for value in values for callee in self.of(value, platforms))

    def of(self, value: Value, platforms: int = ALL) -> tuple[Callee, ...]:
        key = (value, platforms) if type(value) is Operator else value
        callees = self._known.get(key)
        if callees is None:
            self._known[key] = ()
            callees = self._known[key] = self._find(value, platforms)
        return callees

    def of_super(self, module: Module, callee: ir.Expr) -> tuple[Callee, ...]:
        """What `super().name` is. A base may have a constructor that its text does not show."""
        starts = self._inference.infer(module, callee[1])
        if callee[2] != "__init__" or len(starts) != 1 or not isinstance(starts[0], Super):
            return self.of_all(self._inference.infer(module, callee))
        return self.inherited(starts[0].cls, starts[0].cls, "__init__")

    def inherited(self, cls: Class, after: Class, name: str) -> tuple[Callee, ...]:
        """`super().name` in a method of `after`, for an instance of `cls`."""
        order = self._hierarchy.order(cls)
        rest = order[order.index(after) + 1 :]
        if after.base_is_guessed:
            return (HIDDEN,)
        if name == "__init__" and any(isinstance(each, Class) for each in rest):
            return (self._initialiser(rest, cls) or _outside(),)
        return self.of_all(self._inference.members.inherited(cls, after, name))

    def _find(self, value: Value, platforms: int) -> tuple[Callee, ...]:
        if isinstance(value, Outside | Unknown):
            return (value,)
        if isinstance(value, Function):
            return (self._function(value, 0, None),)
        if isinstance(value, Bound):
            return (self._function(value.function, 1, value.cls),)
        if isinstance(value, Class):
            return self._construct(value)
        if isinstance(value, Family):
            return tuple(c for cls in self._hierarchy.family(value.cls) for c in self.of(cls))
        if isinstance(value, Instance):
            return self._instance(value)
        if isinstance(value, Partial):
            return tuple(_partial(callee, value) for callee in self.of_all(value.callees))
        if isinstance(value, Launch):
            return (self._launch(value.kernel),)
        if isinstance(value, Operator):
            return self._operator(value, platforms)
        if isinstance(value, Constant):
            return self.of_all(self._inference.members.named_by(value.value))
        return () if isinstance(value, Producer) else (_outside(),)

    def _function(self, function: Function, implicit: int, cls: Class | None) -> Callee:
        if function.decorators and (
            function.decorators[0] == "overload" or self._decorators.obstacle(function)
        ):
            return HIDDEN
        module, line = function.module, function.record.line
        platforms = (cls.module if cls else module).platforms
        return Target(
            function.title, function.signature, module.path, line, implicit, function, cls,
            platforms=platforms,
        )  # fmt: skip

    def _launch(self, kernel: Function) -> Callee:
        if not kernels.is_kernel(kernel):
            return HIDDEN
        signature = kernels.launch_signature(self._inference, kernel)
        place = (kernel.module.path, kernel.record.line)
        return Target(kernel.name, signature, *place, function=kernel, kind="kernel")

    def _instance(self, instance: Instance) -> tuple[Callee, ...]:
        members = self._inference.members
        callees = self.of_all(members.of(instance, "__call__"))
        if not self._hierarchy.is_network(instance.cls) or self._hierarchy.owner(
            instance.cls, "__call__"
        ):
            return callees
        own = tuple(callee for callee in callees if isinstance(callee, Target))
        return own + self.of_all(members.of(instance, "forward"))

    def _construct(self, cls: Class) -> tuple[Callee, ...]:
        hierarchy = self._hierarchy
        if self._has_metaclass_call(cls):
            return (HIDDEN,)
        new = hierarchy.method(cls, "__new__")
        if new and not _makes_own_instance(new):
            return (self._named(self._function(new, 1, cls), cls),)
        found = self._initialiser(hierarchy.order(cls), cls)
        if found is None and any(each.record.decorators for each in hierarchy.lineage(cls)):
            return (HIDDEN,)  # the decorator may be what gives it a constructor
        if new and (found is None or isinstance(found, Outside)):
            found = self._function(new, 1, cls)
        return (self._named(found or self._fieldwise(cls, cls, Signature()), cls),)

    def _initialiser(self, order: list[Class | str], cls: Class) -> Callee | None:
        """The first `__init__` in a resolution order; None if that is `object`'s."""
        for each in order:
            if isinstance(each, str):
                return HIDDEN if each == "?" else _outside()
            if self._constructors.is_rewritten(each, "__init__"):
                return self._rewritten_init(each, cls)
            if self._constructors.generates_init(each):
                return self._generated(each, cls)
            if "__init__" in each.record.members or each.base_is_guessed:
                init = each.method("__init__")
                return self._function(init, 1, cls) if init else HIDDEN
        return None

    def _rewritten_init(self, holder: Class, cls: Class) -> Callee:
        """Such wrappers pass arguments on, and may supply some themselves."""
        init = holder.method("__init__")
        if init is None:
            return HIDDEN
        target = self._function(init, 1, cls)
        return replace(target, direct=False) if isinstance(target, Target) else target

    def _generated(self, holder: Class, cls: Class) -> Callee:
        signature = self._constructors.signature(holder)
        return HIDDEN if signature is None else self._fieldwise(holder, cls, signature)

    def _fieldwise(self, holder: Class, cls: Class, signature: Signature) -> Target:
        place = (holder.module.path, holder.record.line)
        platforms = cls.module.platforms
        return Target(cls.name, signature, *place, cls=cls, kind="constructor", platforms=platforms)

    def _named(self, callee: Callee, cls: Class) -> Callee:
        if isinstance(callee, Target):
            return replace(callee, title=cls.name, kind="constructor")
        return callee

    def _has_metaclass_call(self, cls: Class) -> bool:
        for each in self._hierarchy.lineage(cls):
            if metaclass := each.record.keywords.get("metaclass"):
                for value in self._inference.infer(each.module, metaclass):
                    if isinstance(value, Class):
                        call = self._hierarchy.method(value, "__call__")
                        builds = self._hierarchy.owner(value, "__new__") and value.name != "ABCMeta"
                        if (call and not call.record.forwarded) or builds:
                            return True
                    elif not getattr(value, "name", "").endswith("ABCMeta"):
                        return True
        return False

    def _operator(self, operator: Operator, platforms: int) -> tuple[Callee, ...]:
        index = self._inference.index
        found: list[Callee] = []
        for path, declared, mask in kernels.declarations_for(index, operator, platforms):
            signature = kernels.declared_signature(index, path, declared)
            if signature is None:
                return (_UNREADABLE,)
            place = (path, declared.line)
            found.append(Target(operator.name, signature, *place, kind="operator", platforms=mask))
        registered = index.registrations(operator.name) if operator.namespace else []
        for module, (namespace, _, what, line) in registered:
            # Without a namespace of its own, an operator takes that of its project's library.
            in_project = operator.namespace in Path(module.path).parts
            if namespace != operator.namespace and (namespace or found or not in_project):
                continue
            if what[0] == ir.CONST:
                signature = schema_signature(what[1])
                found.append(Target(operator.name, signature, module.path, line, kind="operator"))
            else:
                found += [
                    replace(callee, kind="operator") if isinstance(callee, Target) else callee
                    for callee in self.of_all(self._inference.infer(module, what))
                ]
        return tuple(found) or (_outside(),)


def _outside() -> Outside:
    assert isinstance(OUTSIDE[0], Outside)
    return OUTSIDE[0]


def _makes_own_instance(new: Function) -> bool:
    """Whether `__init__` is sure to follow a `__new__`."""
    returned = [part for value, _ in new.record.returns for part in ir.alternatives(value)]
    made = [part for part in returned if part[0] == ir.CALL]
    return all(ir.last_name(part[1]) == "__new__" for part in made)


def _partial(callee: Callee, partial: Partial) -> Callee:
    if not isinstance(callee, Target):
        return callee
    signature = callee.signature
    supplied = (*signature.positional, *signature.keyword_only) if partial.more else ()
    signature = signature._replace(optional=signature.optional + partial.keywords + supplied)
    return replace(
        callee,
        signature=signature,
        implicit=callee.implicit + partial.positional,
        preset=callee.preset + partial.keywords,
    )
