"""Lists what a suspect call can reach, class by class and platform by platform."""

from dataclasses import dataclass
from functools import cached_property

from mtpcheck._internal.static.index.entities import AnySubclass, Class, Instance, Module
from mtpcheck._internal.static.infer.arguments import shape_of
from mtpcheck._internal.static.infer.callees import HIDDEN, Callee, Target
from mtpcheck._internal.static.infer.origins import Origin, Origins
from mtpcheck._internal.static.infer.program import Program
from mtpcheck._internal.static.infer.receivers import Guess, MethodCall
from mtpcheck._internal.static.infer.values import NONE_VALUE, Outside, Unknown, Value
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse import platforms as platforms_module
from mtpcheck._internal.static.parse.conditions import (
    HASATTR,
    catches,
    facts_of,
    mutually_exclusive,
    platforms_of,
    tests_hasattr,
)
from mtpcheck._internal.static.rules.calls.failures import Binder, Failure
from mtpcheck._internal.static.rules.factories import Factories, Products
from mtpcheck._internal.static.rules.reachability import guard_fails_for

_MAX_ENTRIES = 8


@dataclass(slots=True)
class Candidate:
    """One target that a call can reach, and what happens there."""

    target: Target
    failure: Failure | None  # None if the call binds
    cls: Class | None  # the receiver's class
    platforms: int
    exact: bool = False  # whether an instance of exactly this class is seen to flow to the call

    @property
    def made(self) -> Class | None:
        """The class that a factory would have to return for the call to get here."""
        return self.cls or (self.target.cls if self.target.kind == "constructor" else None)

    @property
    def rules(self) -> set[str]:
        return {problem.rule for problem in self.failure.problems} if self.failure else set()


def site_platforms(module: Module, site: ir.CallSite) -> int:
    """The platforms on which a call can run, by its guard and its function's and file's names."""
    mask = platforms_of(site.guard)
    if site.function >= 0:
        name = module.function(site.function).name
        if name.startswith(("forward_", "apply_", "_forward_")) or name.endswith("_cuda"):
            mask = mask & platforms_module.of_path(name) or mask
    return mask & module.platforms or mask


def _prefer_platform_specific(origins: list[Origin], platforms: int) -> list[Origin]:
    """On a single platform, a value chosen for that platform replaces one shared by all GPUs."""
    if platforms.bit_count() > 1 or all(origin.platforms != platforms for origin in origins):
        return origins
    return [origin for origin in origins if origin.platforms != platforms_module.GPU]


class SuspectCall:
    """A call that fails for at least one target, with everything needed to look closer.

    The call is viewed as `receiver.method(...)`. If the callee is itself a class, a callable
    object or a plain name, it is the receiver and the method is "__call__". `guess` is set if the
    receiver has no inferred type.
    """

    def __init__(
        self,
        program: Program,
        binder: Binder,
        module: Module,
        site: ir.CallSite,
        guess: Guess | None,
    ) -> None:
        self.program, self.binder, self.module, self.site = program, binder, module, site
        self.guess = guess
        self.shape = shape_of(site.call)
        self.platforms = site_platforms(module, site)
        self.origins = Origins(program.inference, module, site.guard, self.platforms)
        # `candidates` sets the next three.
        self.outside_platforms = 0  # those on which the call may reach code outside the tree
        self.may_be_unknown = False  # whether the receiver may be something that was not inferred
        self.has_hidden_signature = False  # whether some target's signature cannot be read
        self.callee = callee = site.call.callee
        self.receiver, self.method = callee, "__call__"
        values = () if guess else program.inference.infer(module, callee)
        is_callable_object = any(type(value) in (Instance, Class, AnySubclass) for value in values)
        if type(callee) is ir.Attr and not is_callable_object:
            self.receiver, self.method = callee.owner, callee.name
        self.on_self = type(ir.unwrap(self.receiver)) in (ir.SelfRef, ir.ClsRef)
        self._listed: set[object] = set()  # the classes of several origins overlap
        self._failing_siblings: dict[Class, list[ir.CallSite]] = {}

    @cached_property
    def tests(self) -> list[str]:
        """The source of each test on the path to the call."""
        return [self.module.text(test.span) for test in ir.conditions(self.site.guard) if test.span]

    @cached_property
    def tests_receiver(self) -> bool:
        """Whether a test on the path inspects the receiver, in a way that is not understood."""
        written = self.module.text(self.site.span).partition("(")[0]
        name = written if self.method == "__call__" else written.rpartition(".")[0]
        if not name or self.on_self:
            return False
        mentions = (f"{name}.", f"({name},", f"({name})")
        hasattr_test, isinstance_test = f'({name}, "{self.method}")', f"isinstance({name},"
        tests = [test.replace(hasattr_test, "").replace(isinstance_test, "") for test in self.tests]
        return any(mention in test for test in tests for mention in mentions)

    @cached_property
    def products(self) -> Products:
        return Factories(self.program).products(self.module, self.receiver, self.site.guard)

    @cached_property
    def called_field(self) -> str | None:
        """The field's name, if the callee is held in a field of a dataclass or NamedTuple."""
        callee, inference = self.callee, self.program.inference
        if type(callee) is not ir.Attr:
            return None
        owners = inference.infer(self.module, callee.owner)
        classes = [owner.cls for owner in owners if isinstance(owner, Instance)]
        if classes and all(inference.field_callables.of(cls, callee.name) for cls in classes):
            return callee.name
        return None

    @property
    def same_named_methods(self) -> list[Target]:
        """Every method in the tree that has the called name."""
        classes = self.program.index.definers[self.method]
        callees = (callee for cls in classes for callee in self._callees(cls.instance, self.method))
        return [callee for callee in callees if isinstance(callee, Target)]

    @property
    def fits_a_stored_callable(self) -> bool:
        """Whether a class that stores a callable under the called name fits all calls here."""
        return any(
            any(
                isinstance(callee, Target) and self.binds_to(callee)
                for callee in self._callees(cls.instance, self.method)
            )
            and not self.failing_siblings(cls)
            for cls in self.program.index.storers[self.method]
        )

    def binds_to(self, target: Target) -> bool:
        return not self.binder.failure(target, self.site, self.shape)

    def candidates(self) -> list[Candidate]:
        origins = [] if self.guess else self.origins.of(self.module, self.receiver)
        origins = _prefer_platform_specific(list(dict.fromkeys(origins)), self.platforms)
        self.may_be_unknown = any(isinstance(origin.value, Unknown) for origin in origins)
        objects = [origin for origin in origins if self._is_object(origin.value, len(origins))]
        found = [candidate for origin in objects for candidate in self._of_object(origin)]
        seen = {candidate.cls for candidate in found}
        for cls in (cls for cls in self._guessed_classes(found) if cls not in seen):
            guessed = self._of_object(Origin(cls.instance, platforms_module.ALL), exact=False)
            # If other classes are known to flow here, a guessed class only counts where it binds.
            found += [candidate for candidate in guessed if self.guess or not candidate.failure]
        for origin in self._plain_callees(origins, objects):
            callees = self.program.callees.of(origin.value, origin.platforms & self.platforms)
            found += self._bind(callees, None, origin.platforms)
        on_platform = [candidate for candidate in found if candidate.platforms & self.platforms]
        return on_platform or (found if self.platforms == self.module.platforms else [])

    def _is_object(self, value: Value, alternatives: int) -> bool:
        """Whether a value is judged class by class, and not as a plain function is.

        That holds for instances, and for a subclass that is one of several alternatives.
        """
        is_one_of_several_subclasses = (
            isinstance(value, Class)
            and alternatives > 1
            and len(self.program.hierarchy.lineage(value)) > 1
        )
        return is_one_of_several_subclasses or isinstance(value, (Instance, AnySubclass))

    def _guessed_classes(self, known: list[Candidate]) -> list[Class]:
        """The classes that the unknown alternatives of the receiver may be."""
        guess = self.guess
        if known and self.may_be_unknown and self.method != "__call__":
            assert type(self.callee) is ir.Attr
            guess, _ = self.program.guessed_targets(self.module, self.callee)
            guess = guess if guess and guess.why else None
        return guess.classes if guess else []

    def _plain_callees(self, origins: list[Origin], objects: list[Origin]) -> list[Origin]:
        """The callees that are not a method of one of the objects, such as a module's function."""
        object_values = {origin.value for origin in objects}
        rest = [origin for origin in origins if origin.value not in object_values]
        if self.method == "__call__" or not rest:
            return rest
        members = self.program.inference.members
        possible = set(members.of_all(tuple(origin.value for origin in rest), self.method))
        possible -= set(members.of_all(tuple(object_values), self.method))
        callees = self.origins.of(self.module, self.callee)
        return [origin for origin in callees if origin.value in possible]

    def _of_object(self, origin: Origin, *, exact: bool = True) -> list[Candidate]:
        """The candidates for each concrete class that a receiver may have."""
        hierarchy, value, guard, found = self.program.hierarchy, origin.value, self.site.guard, []
        classes = hierarchy.classes_of((value,))
        if len(classes) > 1:
            classes = [cls for cls in classes if not hierarchy.is_abstract(cls)] or classes
        guard_matters = guard and (self.on_self or self.tests_receiver or self._tests_hasattr)
        kind = (isinstance(value, Instance), getattr(value, "exact", type(value)), origin.platforms)
        classes = [cls for cls in classes if (cls, kind) not in self._listed]
        self._listed.update((cls, kind) for cls in classes)
        for cls in classes:
            if not (guard_matters and guard_fails_for(self.program, cls, guard)):
                owner = cls.instance if isinstance(value, Instance) else cls
                mask = origin.platforms & cls.module.platforms or origin.platforms
                found += self._bind(self._callees(owner, self.method), cls, mask)
        for candidate in found:
            candidate.exact = exact and getattr(value, "exact", isinstance(value, Class))
        return found

    @property
    def _tests_hasattr(self) -> bool:
        return ir.Fact(HASATTR + self.method, (True,), True) in facts_of(self.site.guard)

    def _callees(self, owner: Instance | Class, method: str) -> tuple[Callee, ...]:
        members = self.program.inference.members
        values = (owner,) if method == "__call__" else members.of(owner, method)
        return self.program.callees.of_all(values, self.platforms)

    def _bind(self, callees: tuple[Callee, ...], cls: Class | None, mask: int) -> list[Candidate]:
        self.has_hidden_signature |= HIDDEN in callees
        # A class that lacks an unusual method is unlikely to inherit it from outside the tree. It
        # is simply not the receiver.
        may_inherit = cls is None or self.program.receivers.is_common_method(self.method)
        if may_inherit and any(isinstance(callee, Outside) for callee in callees):
            self.outside_platforms |= mask
        return [
            Candidate(
                callee,
                self.binder.failure(callee, self.site, self.shape),
                cls,
                mask & callee.platforms if callee.kind == "operator" else mask,
            )
            for callee in callees
            if isinstance(callee, Target)
        ]

    @cached_property
    def _other_uses(self) -> list[MethodCall]:
        uses = self.program.receivers.uses_near(self.module, self.receiver, self.site)
        return [use for use in uses if use.site is not self.site]

    @cached_property
    def siblings(self) -> list[MethodCall]:
        """The other calls on the same receiver, which must work for whatever class it has."""
        return [
            use
            for use in self._other_uses
            if not self._has_same_shape(use)
            and not self._is_on_another_path(use.site)
            and not catches(use.site.guard, "TypeError", "AttributeError")
            and not tests_hasattr(use.site.guard)
            and not any(test.instance_tests for test in ir.conditions(use.site.guard))
        ]

    def _is_on_another_path(self, other: ir.CallSite) -> bool:
        """Whether two calls exclude each other, by their guards or by those of their functions."""
        if mutually_exclusive(other.guard, self.site.guard):
            return True
        return other.function != self.site.function and any(
            bool(entries) and all(mutually_exclusive(entry.guard, site.guard) for entry in entries)
            for site, entries in (
                (self.site, self._entries(other)),
                (other, self._entries(self.site)),
            )
        )

    def _entries(self, site: ir.CallSite) -> list[ir.CallSite]:
        """The calls of the function that contains a site, provided that no other file calls it."""
        name = self.module.function(site.function).name if site.function >= 0 else ""
        is_local = name and len(self.program.index.callers[name]) == 1
        return self.module.sites_named(name)[:_MAX_ENTRIES] if is_local else []

    def _has_same_shape(self, use: MethodCall) -> bool:
        """Whether another call is written like this one, and so is no evidence about it."""
        same_method = use.name == self.method and use.site.unpacked == self.site.unpacked
        return same_method and shape_of(use.site.call) == self.shape

    def has_own_branch(self, cls: Class) -> bool:
        """Whether another branch of this function makes this call, or a variant, for a class."""
        words = set(self.method.split("_"))
        return any(
            (
                name == self.method
                or (words < set(name.split("_")) and self.program.receivers.has_member(cls, name))
            )
            and site.function == self.site.function
            and mutually_exclusive(site.guard, self.site.guard)
            and self._works_for(cls, name, site)
            for name, site in self._other_uses
        )

    def another_call_fits(self, failing: list[Candidate]) -> bool:
        """Whether another call of the same callee in this file binds to one of these."""
        return any(
            site_platforms(self.module, site) & candidate.platforms
            and not self.binder.failure(candidate.target, site, shape_of(site.call))
            for site in self.program.receivers.calls_near(self.module, self.callee, self.site)
            for candidate in failing
        )

    @property
    def callee_is_global(self) -> bool:
        """Whether the callee is a global name or a member of one, and not held in a variable."""
        return type(ir.root_of(self.callee)) in (ir.Import, ir.Global, ir.ClassRef)

    @cached_property
    def receiver_is_passed_in(self) -> bool:
        """Whether the receiver is a parameter, or an attribute that only ever holds one."""
        receiver = ir.unwrap(self.receiver)
        sources = [receiver]
        if type(receiver) is ir.Attr and type(receiver.owner) is ir.SelfRef:
            lineage = self.program.hierarchy.lineage(self.module.classes[receiver.owner.number])
            stores = [store for cls in lineage for store in cls.stores(receiver.name)]
            sources = [ir.unwrap(store.value) for store in stores]
        return bool(sources) and all(type(source) is ir.Param for source in sources)

    def failing_siblings(self, cls: Class) -> list[ir.CallSite]:
        """The sibling calls that would fail if the receiver were of this class."""
        if cls not in self._failing_siblings:
            self._failing_siblings[cls] = [
                site for name, site in self.siblings if not self._works_for(cls, name, site)
            ]
        return self._failing_siblings[cls]

    @cached_property
    def receiver_is_class(self) -> bool:
        values = self.program.inference.infer(self.module, self.receiver)
        known = [
            value for value in values if value is not NONE_VALUE and type(value) is not Unknown
        ]
        return bool(known) and all(isinstance(value, (Class, AnySubclass)) for value in known)

    def _works_for(self, cls: Class, name: str, site: ir.CallSite) -> bool:
        """Whether a call of method `name` may succeed if the receiver is of this class."""
        program = self.program
        if name != "__call__" and not program.receivers.has_member(cls, name):
            return not program.index.definers[name] or program.receivers.is_common_method(name)
        shape = shape_of(site.call)
        return not any(
            isinstance(callee, Target) and self.binder.failure(callee, site, shape)
            for callee in self._callees(cls if self.receiver_is_class else cls.instance, name)
        )
