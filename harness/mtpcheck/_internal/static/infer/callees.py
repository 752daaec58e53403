"""Finds the signatures that a call may have to bind to."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Final, TypeAlias

from mtpcheck._internal.static.index.entities import AnySubclass, Class, Function, Instance, Module
from mtpcheck._internal.static.infer import kernels
from mtpcheck._internal.static.infer.decorators import Decorators
from mtpcheck._internal.static.infer.inference import Inference
from mtpcheck._internal.static.infer.values import (
    OUTSIDE,
    BoundMethod,
    Constant,
    KernelLaunch,
    Operator,
    Outside,
    Partial,
    Super,
    TypedCallable,
    Unknown,
    Value,
    Values,
    unknown,
)
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse.platforms import ALL
from mtpcheck._internal.worker.kernels.cuda.declarations import schema_signature
from mtpcheck._internal.worker.kernels.cuda.signature import Signature


@dataclass(slots=True, eq=False)
class Target:
    """A function, constructor, kernel or operator that a call may reach."""

    title: str
    signature: Signature
    path: str
    line: int
    implicit: int = 0  # the arguments that are put in front of the call's own, such as `self`
    function: Function | None = None
    cls: Class | None = None  # the class through which it was found
    kind: str = "function"  # or "constructor", "kernel", "operator"
    platforms: int = ALL
    direct: bool = True  # False if a wrapper may add arguments to those of the call
    preset: tuple[str, ...] = ()  # the keywords that `functools.partial` adds
    is_partial: bool = False


Callee: TypeAlias = Target | Outside | Unknown

HIDDEN: Final = unknown("a decorator, metaclass or computed base hides its signature")
_UNREADABLE: Final = unknown("its C++ declaration cannot be read")


class Callees:
    """Turns inferred values into the targets that calling them reaches."""

    def __init__(self, inference: Inference) -> None:
        self._inference = inference
        self._hierarchy = inference.hierarchy
        self._decorators = Decorators(inference)
        self._constructors = inference.constructors
        self._cache: dict[object, tuple[Callee, ...]] = {}

    def of_all(self, values: Values, platforms: int = ALL) -> tuple[Callee, ...]:
        if len(values) == 1:
            return self.of(values[0], platforms)
        return tuple(callee for value in values for callee in self.of(value, platforms))

    def of(self, value: Value, platforms: int = ALL) -> tuple[Callee, ...]:
        key = (value, platforms) if type(value) is Operator else value
        callees = self._cache.get(key)
        if callees is None:
            self._cache[key] = ()
            callees = self._cache[key] = self._resolve(value, platforms)
        return callees

    def of_super(self, module: Module, callee: ir.Attr) -> tuple[Callee, ...]:
        """The targets of `super().name`. A base's constructor may be a generated one."""
        starts = self._inference.infer(module, callee.owner)
        if callee.name != "__init__" or len(starts) != 1 or not isinstance(starts[0], Super):
            return self.of_all(self._inference.infer(module, callee))
        return self.inherited(starts[0].cls, starts[0].cls, "__init__")

    def inherited(self, cls: Class, after: Class, name: str) -> tuple[Callee, ...]:
        """`super().name` in a method of `after`, for an instance of `cls`."""
        mro = self._hierarchy.mro(cls)
        rest = mro[mro.index(after) + 1 :]
        if after.base_is_guessed:
            return (HIDDEN,)
        if name == "__init__" and any(isinstance(base, Class) for base in rest):
            return (self._first_init(rest, cls) or _outside(),)
        return self.of_all(self._inference.members.inherited(cls, after, name))

    def _resolve(self, value: Value, platforms: int) -> tuple[Callee, ...]:
        if isinstance(value, (Outside, Unknown)):
            return (value,)
        if isinstance(value, Function):
            return self._implementations(value, 0, None)
        if isinstance(value, BoundMethod):
            return self._implementations(value.function, 1, value.cls)
        if isinstance(value, Class):
            return self._construct(value)
        if isinstance(value, AnySubclass):
            return tuple(
                callee
                for cls in self._hierarchy.with_subclasses(value.cls)
                for callee in self.of(cls)
            )
        if isinstance(value, Instance):
            return self._call_instance(value)
        if isinstance(value, Partial):
            wrapped = self.of_all(value.callees) if value.callees else (HIDDEN,)
            return tuple(_partial(callee, value) for callee in wrapped)
        if isinstance(value, KernelLaunch):
            return (self._launch(value.kernel),)
        if isinstance(value, Operator):
            return self._operator(value, platforms)
        if isinstance(value, Constant):
            return self.of_all(self._inference.members.named_by(value.value))
        return () if isinstance(value, TypedCallable) else (_outside(),)

    def _implementations(
        self, function: Function, implicit: int, cls: Class | None
    ) -> tuple[Callee, ...]:
        """A function and, with `singledispatch`, those that its own file registers for it."""
        own = self._function(function, implicit, cls)
        if not any(name.startswith("singledispatch") for name in function.decorators):
            return (own,)
        module = function.module
        registered = [
            self._function(module.function(given.number), implicit, cls)
            for call in module.calls_named("register")
            if call.args and type(given := call.args[-1]) is ir.FunctionRef
            if ir.root_of(ir.without_call(call.callee)) == ir.FunctionRef(function.number)
        ]
        return (own, *registered) if registered else (HIDDEN,)

    def _function(self, function: Function, implicit: int, cls: Class | None) -> Callee:
        if function.decorators and (
            function.decorators[0] == "overload" or self._decorators.may_change_signature(function)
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

    def _call_instance(self, instance: Instance) -> tuple[Callee, ...]:
        """Calling an instance runs its `__call__` or, for an `nn.Module`, its `forward`."""
        members = self._inference.members
        callees = self.of_all(members.of(instance, "__call__"))
        if not self._hierarchy.is_nn_module(instance.cls) or self._hierarchy.defining_class(
            instance.cls, "__call__"
        ):
            return callees
        overrides = tuple(callee for callee in callees if isinstance(callee, Target))
        return overrides + self.of_all(members.of(instance, "forward"))

    def _construct(self, cls: Class) -> tuple[Callee, ...]:
        hierarchy = self._hierarchy
        if any(name.endswith(("Enum", "Flag")) for name in hierarchy.outside_base_names(cls)):
            return (_outside(),)  # calling an enum looks a member up
        if self._has_metaclass_call(cls):
            return (HIDDEN,)
        new = hierarchy.method(cls, "__new__")
        if new and not makes_own_instance(new):
            return (self._as_constructor(self._function(new, 1, cls), cls),)
        found = self._first_init(hierarchy.mro(cls), cls)
        if found is None and any(ancestor.record.decorators for ancestor in hierarchy.lineage(cls)):
            return (HIDDEN,)  # the decorator may be what gives it a constructor
        if new and (found is None or isinstance(found, Outside)):
            found = self._function(new, 1, cls)
        return (
            self._as_constructor(found or self._constructor_target(cls, cls, Signature()), cls),
        )

    def _first_init(self, mro: list[Class | str], cls: Class) -> Callee | None:
        """The first `__init__` in a method resolution order. None if that is `object`'s."""
        for base in mro:
            if isinstance(base, str):
                return HIDDEN if base == "?" else _outside()
            if self._constructors.is_rewritten(base, "__init__"):
                return self._rewritten_init(base, cls)
            if self._constructors.generates_init(base):
                return self._generated_init(base, cls)
            if "__init__" in base.record.members or base.base_is_guessed:
                init = base.method("__init__")
                return self._function(init, 1, cls) if init else HIDDEN
        return None

    def _rewritten_init(self, definer: Class, cls: Class) -> Callee:
        """A constructor that a class decorator wraps. The wrapper may supply some arguments."""
        init = definer.method("__init__")
        if init is None:
            return HIDDEN
        target = self._function(init, 1, cls)
        return replace(target, direct=False) if isinstance(target, Target) else target

    def _generated_init(self, definer: Class, cls: Class) -> Callee:
        signature = self._constructors.signature(definer)
        return HIDDEN if signature is None else self._constructor_target(definer, cls, signature)

    def _constructor_target(self, definer: Class, cls: Class, signature: Signature) -> Target:
        place = (definer.module.path, definer.record.line)
        platforms = cls.module.platforms
        return Target(cls.name, signature, *place, cls=cls, kind="constructor", platforms=platforms)

    def _as_constructor(self, callee: Callee, cls: Class) -> Callee:
        if isinstance(callee, Target):
            return replace(callee, title=cls.name, kind="constructor")
        return callee

    def _has_metaclass_call(self, cls: Class) -> bool:
        """Whether a metaclass may change the arguments that construction takes."""
        for ancestor in self._hierarchy.lineage(cls):
            if metaclass := ancestor.record.keywords.get("metaclass"):
                for value in self._inference.infer(ancestor.module, metaclass):
                    if isinstance(value, Class):
                        call = self._hierarchy.method(value, "__call__")
                        builds = (
                            self._hierarchy.defining_class(value, "__new__")
                            and value.name != "ABCMeta"
                        )
                        if (call and not _forwards_exactly(call)) or builds:
                            return True
                    elif not getattr(value, "name", "").endswith("ABCMeta"):
                        return True
        return False

    def _operator(self, operator: Operator, platforms: int) -> tuple[Callee, ...]:
        """The declarations in C++ and the registrations in Python that match an operator."""
        index = self._inference.index
        found: list[Callee] = []
        for path, declared, mask in kernels.declarations_for(index, operator, platforms):
            signature = kernels.declared_signature(index, path, declared)
            if signature is None:
                return (_UNREADABLE,)
            place = (path, declared.line)
            found.append(Target(operator.name, signature, *place, kind="operator", platforms=mask))
        registered = index.registrations(operator.name) if operator.namespace else []
        for module, (namespace, _, definition, line) in registered:
            # Without a namespace of its own, an operator takes that of its project's library.
            in_project = operator.namespace in Path(module.path).parts
            if namespace != operator.namespace and (namespace or found or not in_project):
                continue
            if type(definition) is ir.Const:
                signature = schema_signature(definition.value)
                found.append(Target(operator.name, signature, module.path, line, kind="operator"))
            else:
                found += [
                    replace(callee, kind="operator") if isinstance(callee, Target) else callee
                    for callee in self.of_all(self._inference.infer(module, definition))
                ]
        return tuple(found) or (_outside(),)


def _outside() -> Outside:
    """The callee that stands for any code outside the tree."""
    assert isinstance(OUTSIDE[0], Outside)
    return OUTSIDE[0]


def _forwards_exactly(call: Function) -> bool:
    """Whether a metaclass's `__call__` always hands the constructor just what it is given."""
    signature = call.signature
    if len(call.record.forwarded) != 2 or len(signature.positional) > 1 or signature.keyword_only:
        return False
    sites = [site for site in call.sites if site.call.has_unpacking()]
    constructions = [] if any(site.guard for site in sites) else [site.call for site in sites]
    return bool(constructions) and all(
        type(inner.callee) is ir.Attr
        and inner.callee.name == "__call__"
        and inner.keyword_names == (None,)
        and len(inner.args) == (1 if type(inner.callee.owner) is ir.Super else 2)
        for inner in constructions
    )


def makes_own_instance(new: Function) -> bool:
    """Whether a `__new__` returns a new instance, so that `__init__` is sure to follow."""
    calls = [expr for expr in new.record.returned() if type(expr) is ir.Call]
    return all(ir.last_name(call.callee) == "__new__" for call in calls)


def _partial(callee: Callee, partial: Partial) -> Callee:
    if not isinstance(callee, Target):
        return callee
    signature = callee.signature
    supplied = (*signature.positional, *signature.keyword_only) if partial.has_unpacking else ()
    signature = signature._replace(optional=signature.optional + partial.keywords + supplied)
    return replace(
        callee,
        signature=signature,
        implicit=callee.implicit + partial.positional,
        preset=callee.preset + partial.keywords,
        is_partial=True,
    )
