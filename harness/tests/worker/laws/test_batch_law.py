"""The `batch` law, on a small batch whose fields and faults each test chooses."""

from collections import namedtuple
from enum import IntEnum
from types import SimpleNamespace

import numpy as np
import pytest

from mtpcheck._internal.results.judgement import Judgement
from mtpcheck._internal.scenarios.batch import BatchScenario, Op
from mtpcheck._internal.worker.engines.protocol import BatchDriver, BatchLayout
from mtpcheck._internal.worker.laws.batch.expected_rows import ExpectedRows
from mtpcheck._internal.worker.laws.batch.law import BatchLaw
from mtpcheck._internal.worker.laws.batch.next_step import NextStepChecker
from mtpcheck._internal.worker.laws.engine_package import EnginePackage

ADD_TWO = (Op("add", "A"), Op("add", "B"), Op("condense"))
Span = namedtuple("Span", "start end")
Status = IntEnum("Status", "IDLE RUNNING")


class Batch(BatchDriver):
    """Has one field, `state`, in which every row starts with the same value."""

    layout = BatchLayout(slot_map_field="names")

    def __init__(self, initial=0, moves_state=True, releases=True):
        self.initial, self.moves_state, self.releases = initial, moves_state, releases

    def reset(self, reorder, capacity):
        self.names, self.state = [], [self.initial] * capacity

    def holders(self):
        return {"": SimpleNamespace(state=self.state)}

    def slots(self):
        return {name: row for row, name in enumerate(self.names) if name}

    def rows(self):
        return len(self.names)

    def enter(self, op, number):
        self.names.append(op.request)

    def leave(self, op):
        if self.releases:
            self.names[self.names.index(op.request)] = None

    def swap(self, first, second):
        for field in (self.names, self.state) if self.moves_state else (self.names,):
            field[first], field[second] = field[second], field[first]

    def advance(self, request): ...
    def condense(self): ...
    def reorder(self): ...


def broken_rules(driver, *ops):
    judgement = BatchLaw(driver, EnginePackage(None)).judge(BatchScenario((*ADD_TWO, *ops)))
    return [finding.rule for finding in judgement.findings]


@pytest.mark.parametrize("initial", [float("nan"), Status.IDLE, Span(0, 0)], ids=str)
def test_a_list_of_any_kind_of_value_is_judged(initial):
    swap = Op("swap", "A", other="B")
    assert broken_rules(Batch(initial), swap) == []
    assert broken_rules(Batch(initial, moves_state=False), swap) == ["unmoved-field"]


def test_a_finished_request_must_give_up_its_row():
    ops = (Op("finish", "B"), Op("condense"))
    assert broken_rules(Batch(), *ops) == []
    assert broken_rules(Batch(releases=False), *ops) == ["kept-row"]


def test_a_preempted_request_may_keep_its_row():
    assert broken_rules(Batch(releases=False), Op("preempt", "B"), Op("condense")) == []


def test_a_nan_in_the_unused_tail_of_a_row_need_not_move():
    rows = ExpectedRows()
    rows.expect_change("field", "A", np.array([0, np.nan]), np.array([1, np.nan]))
    assert rows.for_field("field")["A"].matches(np.array([1.0, 5]))
    assert not rows.for_field("field")["A"].matches(np.array([2, np.nan]))


@pytest.mark.parametrize(
    ("alone", "together", "findings"),
    [(10**9, 10**9 + 1, 1), (np.nan, np.nan, 0), (0.5, np.nan, 1), (0.5, 0.50001, 0)],
)
def test_the_next_step_may_differ_only_by_the_rounding_of_floats(alone, together, findings):
    driver, judgement, values = Batch(), Judgement(), iter([together, alone])
    driver.effects = lambda: {"A": {"value": np.array([next(values)])}}
    driver.reset(reorder=True, capacity=1)
    driver.enter(Op("add", "A"), 0)
    NextStepChecker(driver).judge({"A": Op("add", "A")}, set(), judgement)
    assert len(judgement.findings) == findings
