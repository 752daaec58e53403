"""Decides whether a call that fails for some callee is an error, a warning or nothing.

A failure is an error if the call fails for everything that it can reach, or for one class or
platform that is known to reach it. Where a receiver merely may be such a class, the other calls
on that receiver decide.
"""

from dataclasses import dataclass, field
from typing import Final

from mtpcheck.checks._binding import Binder, Failure
from mtpcheck.checks._reach import enclosing_method, ruled_out, runs
from mtpcheck.results._model import Severity
from mtpcheck.source import _ir as ir
from mtpcheck.source import _platforms
from mtpcheck.source._callees import Callee, Target
from mtpcheck.source._conditions import HAS, catches, exclusive, facts_of, platforms_of
from mtpcheck.source._entities import Class, Family, Instance, Module
from mtpcheck.source._origins import Origin, Origins
from mtpcheck.source._program import Program
from mtpcheck.source._receivers import Guess
from mtpcheck.source._shapes import shape_of
from mtpcheck.source._signature import Shape
from mtpcheck.source._values import Outside, Unknown

_VERSION_TESTS: Final = ("version", "signature", "parameters", "co_varnames", "getfullargspec")


@dataclass
class Candidate:
    """One thing that a call may reach."""

    target: Target
    failure: Failure | None
    cls: Class | None = None
    platforms: int = _platforms.ALL


@dataclass
class Verdict:
    severity: Severity
    failing: list[Candidate]
    passing: list[Candidate] = field(default_factory=list)
    why: str = ""  # the evidence for an error that is not plain, or the doubt behind a warning
    sibling: ir.Site | None = None


def site_platforms(module: Module, site: ir.Site) -> int:
    """Where a call can run, by its guard and by the names of its function and file."""
    mask = platforms_of(site.guard)
    if site.function >= 0:
        name = module.function(site.function).name
        if name.startswith(("forward_", "apply_", "_forward_")) or name.endswith("_cuda"):
            mask = mask & _platforms.of_path(name) or mask
    return mask & module.platforms or mask


class Judge:
    """The case of one call."""

    def __init__(
        self, program: Program, binder: Binder, module: Module, site: ir.Site, guess: Guess | None
    ) -> None:
        self._program, self._binder, self._module, self._site = program, binder, module, site
        self._guess = guess
        self._shape = shape_of(site.call)
        self._platforms = site_platforms(module, site)
        self._origins = Origins(program.inference, module, site.guard, self._platforms)
        self._elsewhere = False  # whether it may also reach something outside the tree
        callee = site.call[1]
        self._receiver, self._method = callee, "__call__"
        if callee[0] == ir.ATTR and not self._holds_callable(callee):
            self._receiver, self._method = callee[1], callee[2]

    def _holds_callable(self, callee: ir.Expr) -> bool:
        values = self._program.inference.infer(self._module, callee)
        return self._guess is None and any(isinstance(v, Instance | Class | Family) for v in values)

    def verdict(self) -> Verdict | None:
        if not self._platforms or catches(self._site.guard, "TypeError"):
            return None
        candidates = self._candidates()
        real = [c for c in candidates if not _is_placeholder(c.target)]
        failing = [c for c in real or candidates if c.failure]
        passing = [c for c in real or candidates if not c.failure]
        if not failing:
            return None
        verdict = self._mixed(failing, passing) if passing else Verdict("error", failing)
        if (
            verdict
            and verdict.severity == "error"
            and (doubt := self._doubt(verdict, only_placeholders=not real))
        ):
            verdict.severity, verdict.why = "warning", doubt
        return verdict

    def _candidates(self) -> list[Candidate]:
        program, found = self._program, []
        if self._guess:
            origins = [Origin(cls.instance, _platforms.ALL) for cls in self._guess.classes]
        else:
            origins = self._origins.of(self._module, self._receiver)
        objects = [o for o in origins if isinstance(o.value, Instance | Family)]
        for origin in objects:
            for cls in self._classes(origin):
                owner = cls.instance if isinstance(origin.value, Instance) else cls
                mask = origin.platforms & cls.module.platforms or origin.platforms
                found += self._bind(self._callees(owner, self._method), cls, mask)
        if self._method == "__call__":
            rest = [origin for origin in origins if origin not in objects]
        elif len(objects) < len(origins):
            through = {c.target.function for c in found}
            rest = self._origins.of(self._module, self._site.call[1])
            skipped = {
                v for o in objects for v in program.inference.members.of(o.value, self._method)
            }
            rest = [o for o in rest if o.value not in skipped and o.value not in through]
        else:
            rest = []
        for origin in rest:
            callees = program.callees.of(origin.value, origin.platforms & self._platforms)
            found += self._bind(callees, None, origin.platforms)
        here = [candidate for candidate in found if candidate.platforms & self._platforms]
        return here or (found if self._platforms == self._module.platforms else [])

    def _classes(self, origin: Origin) -> list[Class]:
        program, guard = self._program, self._site.guard
        classes = program.inference.classes_of((origin.value,))
        if len(classes) > 1:
            classes = [c for c in classes if not program.hierarchy.is_abstract(c)] or classes
        if self._tests_receiver() or self._on_self():
            classes = [cls for cls in classes if not ruled_out(program, cls, guard)]
        return classes

    def _callees(self, owner: Instance | Class, method: str) -> tuple[Callee, ...]:
        values = (
            (owner,) if method == "__call__" else self._program.inference.members.of(owner, method)
        )
        return self._program.callees.of_all(values, self._platforms)

    def _bind(self, callees: tuple[Callee, ...], cls: Class | None, mask: int) -> list[Candidate]:
        self._elsewhere |= any(isinstance(callee, Outside) for callee in callees)
        return [
            Candidate(
                callee,
                self._binder.failure(callee, self._site, self._shape),
                cls,
                mask & callee.platforms if callee.kind == "operator" else mask,
            )
            for callee in callees
            if isinstance(callee, Target)
        ]

    def _on_self(self) -> bool:
        return ir.bare(self._receiver)[0] in (ir.SELF, ir.CLS)

    def _tests(self) -> list[str]:
        return [self._module.text(c.span) for c in ir.conditions(self._site.guard) if c.span]

    def _tests_receiver(self) -> bool:
        """Whether a guard asks the receiver what it is or can do."""
        written = self._module.text(self._site.span).partition("(")[0]
        name = written if self._method == "__call__" else written.rpartition(".")[0]
        if not name or self._on_self():
            return False
        marks = (f"{name}.", f"({name},", f"({name})")
        known = f'({name}, "{self._method}")'
        return any(mark in test.replace(known, "") for test in self._tests() for mark in marks)

    def _doubt(self, verdict: Verdict, *, only_placeholders: bool) -> str:
        """A reason why what looks certain is not."""
        targets = [c.failure.forwarded_to or c.target for c in verdict.failing if c.failure]
        if self._guess and not self._guess.why and not verdict.why:
            return "the receiver has no type, and only the method's name fits"
        if (
            only_placeholders
            and not self._on_self()
            and self._method != "__call__"
            and not any(c.cls and len(c.cls.subclasses) for c in verdict.failing)
            and self._guess
        ):
            return "no class of the tree implements the method"
        if self._elsewhere and not verdict.why:
            return "it may also reach code outside the tree"
        if not all(target.direct for target in targets):
            return "a decorator of the class may supply arguments"
        if any(word in test.lower() for test in self._tests() for word in _VERSION_TESTS):
            return "it is guarded by a test of a version or signature"
        if self._is_patched(verdict):
            return "other code replaces this attribute"
        return ""

    def _is_patched(self, verdict: Verdict) -> bool:
        callee, inference = self._site.call[1], self._program.inference
        modules = inference.index.assigners.get(callee[2], []) if callee[0] == ir.ATTR else []
        owners = inference.infer(self._module, callee[1]) if modules else ()
        classes = {c.cls for c in verdict.failing}
        for module in modules:
            for target, name, *_ in module.flow.writes:
                if name == callee[2]:
                    values = inference.infer(module, target)
                    named = [v for v in values if not isinstance(v, Unknown | Outside)]
                    if any(v in owners or (isinstance(v, Class) and v in classes) for v in named):
                        return True
        return False

    def _mixed(self, failing: list[Candidate], passing: list[Candidate]) -> Verdict | None:
        """The call binds to some of what it may reach."""
        failing = [c for c in failing if not _only_sometimes(c, self._shape)]
        if not failing:
            return None
        if any(c.cls is None for c in failing + passing):
            return self._by_platform(failing, passing)
        # One class may have a method and a stored callable under one name.
        failing = [c for c in failing if all(c.cls is not other.cls for other in passing)]
        if not failing:
            return None
        return (
            self._by_subclass(failing, passing)
            if self._on_self()
            else self._by_siblings(failing, passing)
        )

    def _by_platform(self, failing: list[Candidate], passing: list[Candidate]) -> Verdict | None:
        covered = 0
        for candidate in passing:
            covered |= candidate.platforms
        alone = [c for c in failing if c.platforms & self._platforms & ~covered]
        if not alone:
            return Verdict("warning", failing, passing, "it binds to another of the alternatives")
        explicit = [
            c for c in alone if c.platforms & _platforms.CUDA or self._is_imported_for(c.platforms)
        ]
        if explicit and not self._is_used_elsewhere(explicit):
            return Verdict("error", explicit, passing, "the name is bound to this on that platform")
        return Verdict("warning", alone, passing, "that platform may never run this code")

    def _is_imported_for(self, platforms: int) -> bool:
        origins = self._origins.of(self._module, self._site.call[1])
        masks = [self._platforms, *(origin.platforms for origin in origins)]
        return any(mask & platforms and not mask & _platforms.CUDA for mask in masks)

    def _is_used_elsewhere(self, failing: list[Candidate]) -> bool:
        """Whether another call in the file is written for these callees."""
        callee = ir.bare(self._site.call[1])
        return any(
            ir.bare(site.call[1]) is callee
            and site_platforms(self._module, site) & c.platforms
            and not self._binder.failure(c.target, site, shape_of(site.call))
            for site in self._module.sites
            for c in failing
        )

    def _by_subclass(self, failing: list[Candidate], passing: list[Candidate]) -> Verdict | None:
        method = enclosing_method(self._module, self._site.function)
        reached = [c for c in failing if c.cls and method and runs(self._program, c.cls, method)]
        if not reached:
            return None
        if self._method == "__call__":
            return Verdict("warning", reached, passing, "this class may never be built here")
        return Verdict("error", reached, passing, "that class inherits the code that calls it")

    def _by_siblings(self, failing: list[Candidate], passing: list[Candidate]) -> Verdict | None:
        misfits = {c.cls: self._misfits(c.cls) for c in failing + passing if c.cls}
        best = min(len(misfits[c.cls]) for c in passing if c.cls)
        better = [c for c in failing if c.cls and len(misfits[c.cls]) < best]
        if better:
            fewest = min(len(misfits[c.cls]) for c in better if c.cls)
            better = [c for c in better if c.cls and len(misfits[c.cls]) == fewest]
            first = min((c.cls for c in passing if c.cls), key=lambda cls: len(misfits[cls]))
            mine = misfits[better[0].cls or first]
            proof = [site for site in misfits[first] if site not in mine]
            if proof and self._outweighs(better, passing, misfits):
                why = "the other calls on this receiver only fit that class"
                return Verdict("error", better, passing, why, proof[0])
            return None
        stale = [c for c in failing if self._is_stale_override(c, failing, passing)]
        if stale and not self._tests_receiver():
            return Verdict("error", stale, passing, "it overrides a method that takes this call")
        possible = [c for c in failing if c.cls and len(misfits[c.cls]) == best]
        if not possible or (self._guess and not stale) or self._tests_receiver():
            return None
        if self._is_constructed_here(possible):
            return Verdict("error", possible, passing, "the receiver is given that class")
        if len({c.target.line for c in possible}) > len({c.target.line for c in passing}):
            return None  # the call is written for a few, so something else keeps the others away
        return Verdict("warning", possible, passing, "that class may never be the receiver here")

    def _outweighs(
        self, better: list[Candidate], passing: list[Candidate], misfits: dict[Class, list[ir.Site]]
    ) -> bool:
        """When two calls contradict each other, whether this is the one at fault."""
        cls = better[0].cls
        assert cls is not None
        twins = [s for name, s in self._siblings(same=True) if not self._fits(cls, name, s)]
        theirs = min(len(misfits[c.cls]) for c in passing if c.cls)
        if len(misfits[cls]) + 1 + len(twins) < theirs:
            return True
        # In a tie, blame the call that leaves an argument out.
        return all(_rules(c) == {"missing-argument"} for c in better)

    def _siblings(self, *, same: bool) -> list[tuple[str, ir.Site]]:
        """The other calls on the receiver: those that are written like this one, or the rest."""
        return [
            (name, site)
            for name, site in self._program.receivers.uses(self._module, self._receiver)
            if site is not self._site
            and same == (name == self._method and shape_of(site.call) == self._shape)
            and not exclusive(site.guard, self._site.guard)
            and not catches(site.guard, "TypeError", "AttributeError")
            and not any(fact[0].startswith(HAS) for fact in facts_of(site.guard))
            and not any(c.instances for c in ir.conditions(site.guard))
        ]

    def _misfits(self, cls: Class) -> list[ir.Site]:
        """The other calls on the receiver that would fail if it were of this class."""
        return [site for name, site in self._others if not self._fits(cls, name, site)]

    @property
    def _others(self) -> list[tuple[str, ir.Site]]:
        if not hasattr(self, "_other_calls"):
            self._other_calls = self._siblings(same=False)
        return self._other_calls

    def _fits(self, cls: Class, name: str, site: ir.Site) -> bool:
        values = self._program.inference.infer(self._module, self._receiver)
        is_class = bool(values) and all(isinstance(value, Class | Family) for value in values)
        if name != "__call__" and not self._program.receivers.has(cls, name):
            return name not in self._program.index.owners
        shape = shape_of(site.call)
        return not any(
            isinstance(callee, Target) and self._binder.failure(callee, site, shape)
            for callee in self._callees(cls if is_class else cls.instance, name)
        )

    def _is_stale_override(
        self, candidate: Candidate, failing: list[Candidate], passing: list[Candidate]
    ) -> bool:
        """Whether the class missed a parameter that its base, or most of its kin, have gained."""
        function, hierarchy = candidate.target.function, self._program.hierarchy
        if not function or not candidate.cls or self._method == "__call__":
            return False
        if "missing-argument" in _rules(candidate):
            return False
        lineage = hierarchy.lineage(candidate.cls)
        kin = [c for c in passing if c.cls and set(hierarchy.lineage(c.cls)) & set(lineage)]
        if not kin:
            return False
        for base in lineage:
            declared = base.method(function.name)
            if declared and declared is not function:
                signature = declared.signature._replace(varargs=None, varkw=None)
                target = Target("", signature, "", 0, candidate.target.implicit)
                if not self._binder.failure(target, self._site, self._shape):
                    return True
        return len({c.target.function for c in kin}) >= len({c.target.function for c in failing})

    def _is_constructed_here(self, failing: list[Candidate]) -> bool:
        """Whether the receiver's own class, or function, assigns it one of a few classes."""
        origins = self._origins.of(self._module, self._receiver)
        exact = all(
            isinstance(o.value, Instance) and o.value.exact
            for o in origins
            if isinstance(o.value, Instance | Family)
        )
        return exact and len(origins) <= 4 and not self._tests() and self._method != "__call__"


def _rules(candidate: Candidate) -> set[str]:
    return {problem.rule for problem in candidate.failure.problems} if candidate.failure else set()


def _is_placeholder(target: Target) -> bool:
    return bool(target.function and target.function.is_placeholder and target.kind != "constructor")


def _only_sometimes(candidate: Candidate, shape: Shape) -> bool:
    """Whether it only fails for keywords that some paths add, as for one kind of receiver."""
    problems = candidate.failure.problems if candidate.failure else []
    return all(p.names and set(p.names) <= set(shape.sometimes) for p in problems)
