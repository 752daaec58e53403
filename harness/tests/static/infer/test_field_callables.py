"""Callables in the fields of dataclasses and NamedTuples."""

import textwrap

import pytest

HEAD = """
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple
from elsewhere import foreign
def one(a): ...
def two(a, b): ...
"""


def check(project, text):
    project.check(HEAD + textwrap.dedent(text))


@pytest.mark.parametrize("annotation", ["Callable[..., int]", "Callable | None", "Any"])
@pytest.mark.parametrize("head", ["@dataclass\nclass Ops:", "class Ops(NamedTuple):"])
def test_a_field_holds_what_the_constructor_is_given(project, head, annotation):
    check(
        project,
        f"{head}\n    size: int\n    first: {annotation}\n    second: {annotation}\n"
        "Ops(1, one, second=partial(two, 1))\n"
        "def run(ops: Ops):\n"
        "    ops.first(1)\n"
        "    ops.first()  # error: missing-argument\n"
        "    ops.second(1, 2)  # error: surplus-argument\n",
    )


def test_a_field_holds_its_default_unless_a_constructor_call_overrides_it(project):
    check(
        project,
        """
        @dataclass
        class Ops:
            always: Callable = one
            never: Callable = field(default=two)
            either: Callable = one
            def run(self):
                self.always(1, 2)
                self.never(1)  # error: missing-argument
                self.either(1)  # warning: missing-argument
                self.either()  # error: missing-argument
        class More(Ops):
            @classmethod
            def make(cls):
                return cls(two, either=two)
        Ops(two)
        """,
    )


@pytest.mark.parametrize(
    "other",
    [
        "Ops(foreign)",
        "Ops(**options)",
        "Ops(options.step)",
        "replace(ops, step=two)",
        "partial(Ops, step=two)",
        "ops.step = two",
        "object.__setattr__(ops, 'step', two)",
    ],
)
@pytest.mark.parametrize("held", ["one", "Empty"])
def test_a_field_that_may_hold_an_unseen_callable_only_gives_a_warning(project, held, other):
    check(
        project,
        f"""
        @dataclass
        class Ops:
            step: Callable[..., None]
        class Empty: ...
        Ops({held})
        def change(ops: Ops, options):
            {other}
        def run(ops: Ops):
            ops.step(1, 2)  # warning: surplus-argument
        """,
    )
