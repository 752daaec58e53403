"""Condition probes record outcomes and distances, and change nothing that the code does."""

import ast

import numpy as np
import pytest

from mtpcheck._internal.worker.condition_probes import add_condition_probes
from mtpcheck._internal.worker.trace import TRACE


def probed(expression, **names):
    tree = ast.parse(f"x = {expression}")
    add_condition_probes(tree.body[0], "f")
    TRACE.take()
    exec(compile(tree, "f", "exec"), names)
    return names["x"], TRACE.take().conditions


def test_the_least_distance_and_each_outcome_are_recorded():
    _, conditions = probed("[n for n in (1, 5, 12) if n == 7 and never]")
    assert conditions == {"f:1:30": 2, "f:1:30:False": 0}


@pytest.mark.parametrize(
    "expression",
    ["a or b", "b and a", "1 < b < 9", "not a", "(v == 2).tolist()", "10**400 > b", "(y := b) > y"],
)
def test_a_value_stays_what_it_was(expression):
    names = {"a": [], "b": 3, "v": np.arange(3)}
    assert repr(probed(expression, **names)[0]) == repr(eval(expression, names))


def test_the_truth_of_an_object_is_asked_for_once():
    asked = []

    class Tensor:
        def __bool__(self):
            asked.append(True)
            return True

    assert probed("1 if t and t else 0", t=Tensor())[0] == 1
    assert len(asked) == 2
