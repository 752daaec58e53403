"""How a callee is found, and what it is held to."""


def test_each_way_in_which_arguments_fail(project):
    run = project.check("""
        def f(a, /, b, *, c=0): ...
        f(1, 2, c=3)
        f(1)  # error: missing-argument
        f(1, 2, 3)  # error: surplus-argument
        f(1, 2, d=4)  # error: unknown-argument
        f(1, 2, b=2)  # error: duplicate-argument
        f(a=1, b=2)  # error: positional-only
    """)
    assert [finding.message for finding in run.findings] == [
        "f() needs 'b'",
        "f() takes 2 positional arguments but gets 3",
        "f() has no parameter 'd'",
        "f() gets 'b' twice",
        "f() takes 'a' by position only, and needs 'a'",
    ]


def test_imports_of_every_form(project):
    project.check("""
        --- pkg/__init__.py
        from .core import step as advance
        from .core import *
        --- pkg/core.py
        def step(batch, flag): ...
        --- pkg/plain/user.py
        import pkg.core
        import pkg.core as short
        from pkg import advance, step
        from .. import core
        alias = advance
        try:
            from pkg.core import step as tried
        except ImportError:
            tried = None

        def run(batch):
            from ..core import step as late
            pkg.core.step(batch)  # error: missing-argument
            short.step(batch)  # error: missing-argument
            step(batch)  # error: missing-argument
            core.step(batch)  # error: missing-argument
            alias(batch)  # error: missing-argument
            tried(batch)  # error: missing-argument
            late(batch)  # error: missing-argument

        def shadowed(step, batch):
            step(batch)
    """)


def test_methods_through_the_resolution_order(project):
    project.check("""
        class Root:
            def run(self, a): ...
            @classmethod
            def make(cls, a):
                return cls()
            @staticmethod
            def pure(a): ...
        class Left(Root): ...
        class Right(Root):
            def run(self, a, b): ...
        class Both(Left, Right):
            def again(self):
                super().run(1, 2)
                super().run(1)  # error: missing-argument
                Root.run(self, 1)
                self.pure(1, 2)  # error: surplus-argument
        Both().run(1)  # error: missing-argument
        Both.make()  # error: missing-argument
        Both.make(1).again(2)  # error: surplus-argument
    """)


def test_generated_constructors(project):
    project.check("""
        from dataclasses import KW_ONLY, dataclass, field
        from typing import ClassVar, NamedTuple
        from elsewhere import Foreign
        @dataclass
        class Base:
            a: int
            count: ClassVar[int] = 0
            cache: dict = field(init=False)
        @dataclass
        class Meta(Base):
            b: list = field(default_factory=list)
            _: KW_ONLY
            c: int
        class Pair(NamedTuple):
            left: int
            right: int = 0
        class Empty: ...
        class Open(Foreign): ...
        Meta(1, [], c=2)
        Meta(1)  # error: missing-argument
        Meta(1, [], 2, c=2)  # error: surplus-argument
        Meta(1, c=2, cache={})  # error: unknown-argument
        Pair(1)
        Pair()  # error: missing-argument
        Empty(1)  # error: surplus-argument
        Open(1, 2)
    """)


def test_partial_and_decorators(project):
    project.check("""
        import functools
        def f(a, b, c): ...
        def timed(function):
            @functools.wraps(function)
            def wrapper(*args, **kwargs):
                return function(*args, **kwargs)
            return wrapper
        def with_rank(function):
            def wrapper(*args, **kwargs):
                return function(0, *args, **kwargs)
            return wrapper
        def labelled(label):
            return lambda function: function
        @timed
        @labelled("x")
        @functools.lru_cache(maxsize=1)
        def kept(a): ...
        @with_rank
        def changed(rank, a): ...
        half = functools.partial(f, 1, c=3)
        half(2)
        half(2, c=4)
        half()  # error: missing-argument
        half(2, 3)  # error: duplicate-argument
        kept()  # error: missing-argument
        changed(1)
    """)


def test_forwarded_keywords(project):
    run = project.check("""
        class Base:
            def __init__(self, size, bias=False): ...
        class Thin(Base):
            def __init__(self, name, **kwargs):
                super().__init__(**kwargs)
        class Picky(Base):
            def __init__(self, **kwargs):
                kwargs.pop("extra", None)
                super().__init__(**kwargs)
        Thin("a", size=1)
        Thin("a", size=1, bais=True)  # error: unknown-argument
        Thin("a")  # error: missing-argument
        Picky(size=1, extra=2)
    """)
    assert "passes its arguments to Base.__init__()" in run.findings[0].message


def test_stars_of_known_and_unknown_shape(project):
    project.check("""
        def f(a, b, c=0): ...
        def run(rest, options, flag, fill):
            pair = (1, 2)
            f(*pair)
            f(*pair, 3, 4)  # error: surplus-argument
            f(*rest)
            f(**options)
            f(**options, d=1)  # error: unknown-argument
            known = {"a": 1}
            f(**known)  # error: missing-argument
            if flag:
                known["b"] = 2
            f(**known)
            known.update(d=1)
            f(**known)  # error: unknown-argument
            escaped = dict(a=1)
            fill(escaped)
            f(**escaped)
            grown = [1]
            grown.append(2)
            f(*grown)
    """)


def test_unpacking(project):
    project.check("""
        def three():
            return 1, 2, 3
        def relay():
            return three()
        def either(flag):
            if flag:
                return 1, 2
            return 1, 2, 3
        a, b, c = three()
        a, *rest = three()
        a, b = three()  # error: unpack-count
        a, b = relay()  # error: unpack-count
        a, b, c, d, *rest = three()  # error: unpack-count
        a, b = either(True)
    """)


def test_frozen_fields(project):
    project.check("""
        from dataclasses import dataclass
        from typing import NamedTuple, Optional
        class Scores(NamedTuple):
            ranks: list
        @dataclass(frozen=True)
        class Limits:
            most: int
            def widen(self):
                self.most += 1  # error: frozen-field
        @dataclass
        class Output:
            scores: Optional[Scores]
        def reorder(output):
            output.scores.ranks = []  # error: frozen-field
            output.scores.rank = []  # error: frozen-field
            output.scores = None
        def step(output: Output):
            reorder(output)
    """)


def test_calls_that_expect_to_fail_or_cannot_run(project):
    project.check("""
        import pytest
        def f(a): ...
        def probe():
            try:
                f(1, 2)
            except TypeError:
                f(1)
            with pytest.raises(TypeError):
                f()
            try:
                f()  # error: missing-argument
            except Exception:
                pass
            if False:
                f()
            return
            f()
    """)


def test_every_call_is_counted_once(project):
    run = project.check("""
        import os
        def f(a): ...
        def run(thing):
            f(1)
            f()  # error: missing-argument
            os.getcwd()
            len([])
            thing.frobnicate()
    """)
    counts = {name: run.stats[name] for name in ("bound", "failed", "outside", "unresolved")}
    assert counts == {"bound": 1, "failed": 1, "outside": 2, "unresolved": 1}
    assert (run.stats["call_sites"], run.stats["resolved"]) == (5, 2)
    assert run.checks[0].notes[0].text.startswith("1: the receiver has no type")


def test_a_finding_says_when_it_is_reached(project):
    run = project.check("""
        def f(a): ...
        def step(substep, output, quiet):
            if output is None:
                return
            if substep == 0 and not quiet:
                f()  # error: missing-argument
    """)
    notes = {note.label: note for note in run.findings[0].notes}
    assert notes["reached if"].text == "output is not None and substep == 0 and not quiet"
    assert (notes["defined at"].path, notes["defined at"].line) == ("main.py", 1)
