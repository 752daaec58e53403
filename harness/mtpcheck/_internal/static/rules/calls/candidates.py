"""What one call can reach, class by class and platform by platform, and what happens there."""

from dataclasses import dataclass
from functools import cached_property

from mtpcheck._internal.static.index.entities import Class, Family, Instance, Module
from mtpcheck._internal.static.infer.callees import HIDDEN, Callee, Target
from mtpcheck._internal.static.infer.origins import Origin, Origins
from mtpcheck._internal.static.infer.program import Program
from mtpcheck._internal.static.infer.receivers import Guess
from mtpcheck._internal.static.infer.shapes import shape_of
from mtpcheck._internal.static.infer.values import NULL, Outside, Unknown, Value
from mtpcheck._internal.static.parse import ir
from mtpcheck._internal.static.parse import platforms as platforms_module
from mtpcheck._internal.static.parse.conditions import (
    HAS,
    catches,
    exclusive,
    facts_of,
    platforms_of,
)
from mtpcheck._internal.static.rules.calls.binding import Binder, Failure
from mtpcheck._internal.static.rules.calls.reachability import ruled_out


@dataclass(slots=True)
class Candidate:
    target: Target
    failure: Failure | None
    cls: Class | None
    platforms: int
    exact: bool = False  # whether an object of just this class is seen to flow here

    @property
    def rules(self) -> set[str]:
        return {problem.rule for problem in self.failure.problems} if self.failure else set()


def site_platforms(module: Module, site: ir.Site) -> int:
    """Where a call can run, by its guard and by the names of its function and file."""
    mask = platforms_of(site.guard)
    if site.function >= 0:
        name = module.function(site.function).name
        if name.startswith(("forward_", "apply_", "_forward_")) or name.endswith("_cuda"):
            mask = mask & platforms_module.of_path(name) or mask
    return mask & module.platforms or mask


def _own_first(origins: list[Origin], platforms: int) -> list[Origin]:
    """On one platform, what is chosen for it alone replaces what it would share with CUDA."""
    if platforms.bit_count() > 1 or all(origin.platforms != platforms for origin in origins):
        return origins
    return [o for o in origins if o.platforms != platforms_module.GPU]


class Call:
    """A call that fails for something, with all that is needed to look closer."""

    def __init__(
        self, program: Program, binder: Binder, module: Module, site: ir.Site, guess: Guess | None
    ) -> None:
        self.program, self.binder, self.module, self.site = program, binder, module, site
        self.guess = guess
        self.shape = shape_of(site.call)
        self.platforms = site_platforms(module, site)
        self.origins = Origins(program.inference, module, site.guard, self.platforms)
        self.outside = 0  # the platforms on which it may reach something outside the tree
        self.may_be_unknown = False
        self.has_hidden_signature = False  # for one of the alternatives
        callee = site.call[1]
        self.receiver, self.method = callee, "__call__"
        values = () if guess else program.inference.infer(module, callee)
        if callee[0] == ir.ATTR and not any(
            isinstance(v, Instance | Class | Family) for v in values
        ):
            self.receiver, self.method = callee[1], callee[2]
        self.on_self = ir.bare(self.receiver)[0] in (ir.SELF, ir.CLS)
        self._misfits: dict[Class, list[ir.Site]] = {}

    @cached_property
    def tests(self) -> list[str]:
        return [self.module.text(c.span) for c in ir.conditions(self.site.guard) if c.span]

    @cached_property
    def tests_receiver(self) -> bool:
        """Whether a guard asks the receiver what it is or can do."""
        written = self.module.text(self.site.span).partition("(")[0]
        name = written if self.method == "__call__" else written.rpartition(".")[0]
        if not name or self.on_self:
            return False
        marks = (f"{name}.", f"({name},", f"({name})")
        plain = (f'({name}, "{self.method}")', f"isinstance({name},")  # these are understood
        tests = [test.replace(plain[0], "").replace(plain[1], "") for test in self.tests]
        return any(mark in test for test in tests for mark in marks)

    @cached_property
    def is_of_field(self) -> bool:
        """Whether the callee is what a field of a dataclass or NamedTuple was given."""
        callee, inference = self.site.call[1], self.program.inference
        owners = inference.infer(self.module, callee[1]) if callee[0] == ir.ATTR else ()
        classes = [owner.cls for owner in owners if isinstance(owner, Instance)]
        return bool(classes) and all(inference.held.of(cls, callee[2]) for cls in classes)

    @property
    def namesakes(self) -> list[Target]:
        """Every method of the tree that has the called name."""
        owners = self.program.index.owners[self.method]
        callees = (callee for cls in owners for callee in self._callees(cls.instance, self.method))
        return [callee for callee in callees if isinstance(callee, Target)]

    def candidates(self) -> list[Candidate]:
        origins = (
            [] if self.guess else list(dict.fromkeys(self.origins.of(self.module, self.receiver)))
        )
        origins = _own_first(origins, self.platforms)
        self.may_be_unknown = any(isinstance(origin.value, Unknown) for origin in origins)
        objects = [origin for origin in origins if self._is_object(origin.value, len(origins))]
        found = [candidate for origin in objects for candidate in self._of_object(origin)]
        seen = {candidate.cls for candidate in found}
        for cls in (cls for cls in self._guessed(found) if cls not in seen):
            possible = self._of_object(Origin(cls.instance, platforms_module.ALL), exact=False)
            # Beside classes that are known to flow here, a guessed one may excuse but not accuse.
            found += [each for each in possible if self.guess or not each.failure]
        for origin in self._others(origins, objects):
            callees = self.program.callees.of(origin.value, origin.platforms & self.platforms)
            found += self._bind(callees, None, origin.platforms)
        here = [candidate for candidate in found if candidate.platforms & self.platforms]
        return here or (found if self.platforms == self.module.platforms else [])

    def _is_object(self, value: Value, alternatives: int) -> bool:
        """One class out of a few kin is judged as an instance is; a lone one as a function is."""
        is_kin = (
            isinstance(value, Class)
            and alternatives > 1
            and len(self.program.hierarchy.lineage(value)) > 1
        )
        return is_kin or isinstance(value, Instance | Family)

    def _guessed(self, known: list[Candidate]) -> list[Class]:
        """The classes that the unknown part of the receiver may be."""
        guess = self.guess
        if known and self.may_be_unknown and self.method != "__call__":
            guess = self.program.guessed_targets(self.module, self.site.call[1])[0]
            guess = guess if guess and guess.why else None
        return guess.classes if guess else []

    def _others(self, origins: list[Origin], objects: list[Origin]) -> list[Origin]:
        """The callees that are not a method of one of the objects."""
        taken = {origin.value for origin in objects}
        rest = [origin for origin in origins if origin.value not in taken]
        if self.method == "__call__" or not rest:
            return rest
        members = self.program.inference.members
        possible = set(members.of_all(tuple(origin.value for origin in rest), self.method))
        possible -= set(members.of_all(tuple(taken), self.method))
        return [o for o in self.origins.of(self.module, self.site.call[1]) if o.value in possible]

    def _of_object(self, origin: Origin, *, exact: bool = True) -> list[Candidate]:
        program, value, found = self.program, origin.value, []
        classes = program.inference.classes_of((value,))
        if len(classes) > 1:
            classes = [c for c in classes if not program.hierarchy.is_abstract(c)] or classes
        asks = self.site.guard and (self.on_self or self.tests_receiver or self._asks_hasattr)
        for cls in classes:
            if not (asks and ruled_out(program, cls, self.site.guard)):
                owner = cls.instance if isinstance(value, Instance) else cls
                mask = origin.platforms & cls.module.platforms or origin.platforms
                found += self._bind(self._callees(owner, self.method), cls, mask)
        for candidate in found:
            candidate.exact = exact and getattr(value, "exact", isinstance(value, Class))
        return found

    @property
    def _asks_hasattr(self) -> bool:
        return (HAS + self.method, (True,), True) in facts_of(self.site.guard)

    def _callees(self, owner: Instance | Class, method: str) -> tuple[Callee, ...]:
        members = self.program.inference.members
        values = (owner,) if method == "__call__" else members.of(owner, method)
        return self.program.callees.of_all(values, self.platforms)

    def _bind(self, callees: tuple[Callee, ...], cls: Class | None, mask: int) -> list[Candidate]:
        self.has_hidden_signature |= HIDDEN in callees
        # A class that lacks an unusual method does not inherit it from outside: it is not meant.
        may_inherit = cls is None or self.program.receivers.is_everyday(self.method)
        if may_inherit and any(isinstance(callee, Outside) for callee in callees):
            self.outside |= mask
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
    def _uses(self) -> list[tuple[str, ir.Site]]:
        uses = self.program.receivers.uses(self.module, self.receiver)
        return [(name, site) for name, site in uses if site is not self.site]

    @cached_property
    def siblings(self) -> list[tuple[str, ir.Site]]:
        """The other calls on the receiver that any class of it must bear."""
        return [
            (name, site)
            for name, site in self._uses
            if not self.is_twin(name, site)
            and not exclusive(site.guard, self.site.guard)
            and not catches(site.guard, "TypeError", "AttributeError")
            and not any(fact[0].startswith(HAS) for fact in facts_of(site.guard))
            and not any(condition.instances for condition in ir.conditions(site.guard))
        ]

    def is_twin(self, name: str, site: ir.Site) -> bool:
        """Whether another call is written like this one, and so proves nothing about it."""
        same = name == self.method and site.unpacked == self.site.unpacked
        return same and shape_of(site.call) == self.shape

    def has_own_branch(self, cls: Class) -> bool:
        """Whether another branch of this function has this call, or its like, for a class."""
        words = set(self.method.split("_"))
        return any(
            (
                name == self.method
                or (words < set(name.split("_")) and self.program.receivers.has(cls, name))
            )
            and site.function == self.site.function
            and exclusive(site.guard, self.site.guard)
            and self.fits(cls, name, site)
            for name, site in self._uses
        )

    def is_used_elsewhere(self, failing: list[Candidate]) -> bool:
        """Whether another call in the file is written for these callees."""
        callee = ir.bare(self.site.call[1])
        return any(
            site_platforms(self.module, site) & candidate.platforms
            and not self.binder.failure(candidate.target, site, shape_of(site.call))
            for site in self.module.sites
            if ir.bare(site.call[1]) is callee
            for candidate in failing
        )

    @property
    def is_by_name(self) -> bool:
        """Whether the callee is written as a global name or a member of one, and not held."""
        root = ir.bare(self.site.call[1])
        while root[0] == ir.ATTR:
            root = ir.bare(root[1])
        return root[0] in (ir.IMPORT, ir.GLOBAL, ir.CLASS)

    @cached_property
    def receiver_is_passed_in(self) -> bool:
        """Whether it is an argument, or an attribute that only ever holds one."""
        sources = [ir.bare(self.receiver)]
        if sources[0][0] == ir.ATTR and sources[0][1][0] == ir.SELF:
            lineage = self.program.hierarchy.lineage(self.module.classes[sources[0][1][1]])
            sources = [ir.bare(s.value) for cls in lineage for s in cls.stores(sources[0][2])]
        return bool(sources) and all(source[0] == ir.PARAM for source in sources)

    def misfits(self, cls: Class) -> list[ir.Site]:
        """The siblings that would fail if the receiver were of this class."""
        if cls not in self._misfits:
            self._misfits[cls] = [s for name, s in self.siblings if not self.fits(cls, name, s)]
        return self._misfits[cls]

    @cached_property
    def receiver_is_class(self) -> bool:
        values = self.program.inference.infer(self.module, self.receiver)
        known = [value for value in values if value is not NULL and not isinstance(value, Unknown)]
        return bool(known) and all(isinstance(value, Class | Family) for value in known)

    def fits(self, cls: Class, name: str, site: ir.Site) -> bool:
        if name != "__call__" and not self.program.receivers.has(cls, name):
            return not self.program.index.owners[name] or self.program.receivers.is_everyday(name)
        shape = shape_of(site.call)
        return not any(
            isinstance(callee, Target) and self.binder.failure(callee, site, shape)
            for callee in self._callees(cls if self.receiver_is_class else cls.instance, name)
        )
