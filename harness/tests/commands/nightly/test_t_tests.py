"""Student's t distribution."""

import pytest

from mtpcheck._internal.commands.nightly.t_tests import t_tail


@pytest.mark.parametrize(
    ("t", "dof", "tail"),
    [
        (31.821, 1, 0.01),
        (22.327, 2, 0.001),
        (2.353, 3, 0.05),
        (2.718, 11, 0.01),
        (3.385, 30, 0.001),
    ],
)
def test_the_tail_matches_the_table_of_critical_values(t, dof, tail):
    assert t_tail(t, dof) == pytest.approx(tail, rel=2e-3)
    assert t_tail(-t, dof) == pytest.approx(1 - tail, rel=1e-3)
