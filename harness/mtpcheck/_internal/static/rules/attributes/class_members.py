"""Decides whether the objects of a class may have an attribute."""

from collections.abc import Iterator
from typing import Final

from mtpcheck._internal.static.index.entities import Class, Function, Instance
from mtpcheck._internal.static.infer.callees import makes_own_instance
from mtpcheck._internal.static.infer.program import Program
from mtpcheck._internal.static.infer.values import BoundMethod, Outside, Value
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.rules.attributes.assignments import Assignments
from mtpcheck._internal.static.rules.attributes.outside_bases import is_pydantic_model, may_provide

# A class that has one of these may provide any attribute, or change its own class.
_HOOKS: Final = ("__getattr__", "__getattribute__", "__class__", "__dict__")
# Class decorators from outside the tree that add no attribute, other than those with `__`.
_PLAIN_DECORATORS: Final = frozenset(
    {"dataclass", "final", "total_ordering", "runtime_checkable", "deprecated", "unique", "verify"}
    | {"define", "frozen"}
)
_PLAIN_METACLASSES: Final = ("ABCMeta", "EnumMeta", "EnumType", "builtins.type")


def slot_names(cls: Class) -> list[str] | None:
    """The names in a class's own `__slots__`. None if it has none, or if they are computed."""
    slots = ir.unwrap(cls.record.members.get("__slots__", ir.UNKNOWN))
    items = slots.items if isinstance(slots, (ir.Tuple, ir.List)) else (slots,)
    names = [item.value for item in items if type(item) is ir.Const]
    return names if len(names) == len(items) else None


class ClassMembers:
    """Answers in two steps: `declares` is quick, and `may_have` searches the tree."""

    def __init__(self, program: Program) -> None:
        self._program, self._hierarchy = program, program.hierarchy
        self.assignments = Assignments(program)
        self._names: dict[Class, set[str]] = {}
        self._is_open: dict[Class, bool] = {}
        self._may_have: dict[tuple[Class, str], bool] = {}
        self._lenders: dict[Class, list[Class]] = {}

    def names(self, cls: Class) -> set[str]:
        """What the bodies and the methods of a class and its ancestors define."""
        names = self._names.get(cls)
        if names is None:
            record = cls.record
            names = self._names[cls] = {*record.attributes}.difference(record.only_updated)
            names.update(record.members, slot_names(cls) or ())
            for base in cls.bases:
                if isinstance(base, Class):
                    names |= self.names(base)
        return names

    def declares(self, cls: Class, name: str) -> bool:
        """Whether a class defines or inherits a name, or is such that it may have any."""
        if name in self.names(cls):
            return True
        if self._wrapped(cls) and any(
            name in self.names(inner) or self._inherits(inner, name) for inner in self._wrapped(cls)
        ):
            return True
        return self._inherits(cls, name)

    def _wrapped(self, cls: Class) -> list[Class]:
        """The classes of `self.x`, if a class's `__getattr__` is just `getattr(self.x, name)`."""
        hook = (
            self._hierarchy.method(cls, "__getattr__") if "__getattr__" in self.names(cls) else None
        )
        returned = hook.record.returned() if hook else []
        if hook is None or len(returned) != 1 or type(call := returned[0]) is not ir.Call:
            return []
        is_plain = ir.last_name(call.callee) == "getattr" and len(call.args) == 2
        if not is_plain or type(call.args[1]) is not ir.Param or self._hierarchy.is_nn_module(cls):
            return []
        values = self._program.inference.infer(hook.module, call.args[0])
        inner = [value.cls for value in values if type(value) is Instance and value.exact]
        is_wrapper = any("__getattr__" in self.names(other) for other in inner)
        return inner if len(inner) == len(values) and not is_wrapper else []

    def _inherits(self, cls: Class, name: str) -> bool:
        """Whether a class may have any name, or has a base outside the tree with this one."""
        return self.is_open(cls) or any(
            isinstance(base, str) and may_provide(base, name) for base in self._hierarchy.mro(cls)
        )

    def follows(self, cls: Class, after: Class, name: str) -> bool:
        """Whether `super()` in a method of `after` may find a name, for an instance of `cls`."""
        mro = self._hierarchy.mro(cls)
        return not self._hierarchy.has_known_bases(cls) or any(
            may_provide(base, name) if isinstance(base, str) else self.declares(base, name)
            for base in mro[mro.index(after) + 1 :]
        )

    def is_open(self, cls: Class) -> bool:
        """Whether a class may have attributes of any name."""
        if cls not in self._is_open:
            self._is_open[cls] = any(map(self._may_have_any, self._hierarchy.lineage(cls)))
        return self._is_open[cls]

    def may_have(self, cls: Class, name: str) -> bool:
        """Whether a class declares a name, or any code may give it that attribute."""
        key = (cls, name)
        if key not in self._may_have:
            self._may_have[key] = True  # two classes may borrow from each other
            self._may_have[key] = (
                self.declares(cls, name)
                or self.assignments.sets_on_itself(cls, name)
                or any(self._is_added(ancestor, name) for ancestor in self._hierarchy.lineage(cls))
                or self.assignments.is_set_from_outside(cls, name)
                or any(self.may_have(inner, name) for inner in self._wrapped(cls))
            )
        return self._may_have[key]

    def _may_have_any(self, cls: Class) -> bool:
        """Whether something in a class's own definition can give it attributes of any name."""
        record, infer = cls.record, self._program.inference.infer
        hooks = self.names(cls).intersection(_HOOKS)
        if cls.base_is_guessed or (hooks and not (len(hooks) == 1 and self._wrapped(cls))):
            return True
        if "__slots__" in record.members and slot_names(cls) is None:
            return True
        if (new := cls.method("__new__")) and not makes_own_instance(new):
            return True
        for decorator in record.decorators:
            for value in infer(cls.module, ir.without_call(decorator)):
                is_plain = type(value) is Outside and (
                    value.name.rpartition(".")[2] in _PLAIN_DECORATORS
                )
                if not is_plain and type(value) not in (Function, BoundMethod):
                    return True
        if metaclass := record.keywords.get("metaclass"):
            for value in infer(cls.module, metaclass):
                if type(value) is Class:
                    if not self.names(value).isdisjoint(("__new__", "__prepare__", *_HOOKS)):
                        return True
                elif type(value) is not Outside or not value.name.endswith(_PLAIN_METACLASSES):
                    return True
        return self._allows_extra_fields(cls) or self._fills_own_body(cls)

    def _allows_extra_fields(self, cls: Class) -> bool:
        """Whether a pydantic model may keep the fields that it does not declare."""
        record = cls.record
        config = record.members.get("model_config") or record.members.get("Config")
        if config is None and "extra" not in record.keywords:
            return False
        if not any(is_pydantic_model(str(base)) for base in self._hierarchy.mro(cls)):
            return False
        config = ir.unwrap(config or ir.UNKNOWN)
        extra = config.keyword("extra") or ir.NONE if type(config) is ir.Call else config
        return type(extra) is not ir.Const or extra.value == "allow"

    @staticmethod
    def _fills_own_body(cls: Class) -> bool:
        """Whether the file writes to `locals()` outside any function, as a class body may."""
        return any(map(cls.module.has_call_named, ("locals", "vars")))

    def _is_added(self, cls: Class, name: str) -> bool:
        """Whether a metaclass, a decorator or a borrowed method may give a class an attribute."""
        if metaclass := cls.record.keywords.get("metaclass"):
            for value in self._program.inference.infer(cls.module, metaclass):
                if type(value) is Class and (
                    name in self.names(value)
                    or hasattr(type, name)
                    or self.assignments.sets_on_itself(value, name)
                ):
                    return True
        if name[0] == "_" and type(cls.record.members.get(name.lstrip("_"))) is ir.Call:
            return True  # a descriptor may keep its value there
        if name in ("mro", "register") or any(
            self._decorator_may_add(decorator, name) for decorator in self._decorators(cls)
        ):
            return True
        if cls not in self._lenders:
            self._lenders[cls] = list(dict.fromkeys(self._find_lenders(cls)))
        return any(self.may_have(lender, name) for lender in self._lenders[cls])

    def _decorators(self, cls: Class) -> Iterator[Function]:
        for decorator in cls.record.decorators:
            for value in self._program.inference.infer(cls.module, ir.without_call(decorator)):
                if isinstance(value, (Function, BoundMethod)):
                    yield value if isinstance(value, Function) else value.function

    def _decorator_may_add(self, decorator: Function, name: str) -> bool:
        """Whether a decorator's file computes attributes, or has a class with this one to add."""
        module, program = decorator.module, self._program
        makes_class = any(
            type(value) is ir.Call and len(value.args) == 3 for value in decorator.record.returned()
        )  # as `type(name, bases, members)` does
        if makes_class or self.assignments.may_set_on_argument(module, name):
            return True
        if module.assigns("__bases__") or module.has_call_named("new_class"):
            return bool(program.index.definers[name] or program.index.storers[name])
        return any(cls.record.outer >= 0 and self.declares(cls, name) for cls in module.classes)

    def _find_lenders(self, cls: Class) -> Iterator[Class]:
        """The unrelated classes whose methods run on objects of this one.

        That happens after `run = Other.run` in its body, and in `Other.__init__(self)`.
        """
        infer, lineage = self._program.inference.infer, self._hierarchy.lineage(cls)
        borrowed = [member for member in cls.record.members.values() if type(member) is ir.Attr]
        for method in filter(None, map(cls.method, cls.record.members)):
            for site in method.sites:
                callee = site.call.callee
                if type(callee) is ir.Attr and type(site.call.first_argument()) is ir.SelfRef:
                    borrowed.append(callee)
        for attribute in borrowed:
            for value in infer(cls.module, attribute):
                if type(value) is Function and value.owner and value.owner not in lineage:
                    yield value.owner

    def classes_of(self, value: Value) -> list[Class]:
        """The classes that a receiver may have. A `__new__` may choose a subclass."""
        if type(value) is Instance and "__new__" in self.names(value.cls):
            return self._hierarchy.with_subclasses(value.cls)
        return self._hierarchy.classes_of((value,))
