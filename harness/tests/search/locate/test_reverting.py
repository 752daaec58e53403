"""The search for the changed function whose earlier code passes."""

import pytest

from mtpcheck._internal.results.evidence import Definition
from mtpcheck._internal.search.locate.reverting import RevertSearch

FUNCTIONS = [Definition("a.py", f"f{n}") for n in range(11)]


def searched(play, plays=14):
    search = RevertSearch(lambda reverted: play({FUNCTIONS.index(f) for f in reverted}), plays)
    search.run([(function,) for function in FUNCTIONS])
    return search


@pytest.mark.parametrize("faulty", range(11))
def test_one_function_is_found_in_nine_plays(faulty):
    search = searched(lambda reverted: "passes" if faulty in reverted else "fails", plays=9)
    assert search.culprits == [FUNCTIONS[faulty]]


def test_a_function_whose_old_code_crashes_hides_no_other_and_is_not_cleared():
    search = searched(lambda r: "unclear" if 3 in r else "passes" if 4 in r else "fails")
    assert search.culprits == [FUNCTIONS[4]]
    assert search.cleared == set(FUNCTIONS[:3])


def test_two_functions_that_must_go_back_together_are_both_named():
    search = searched(lambda reverted: "passes" if {1, 2} <= reverted else "fails")
    assert search.culprits == FUNCTIONS[1:3]
    assert search.cleared == {FUNCTIONS[0]}


def test_nothing_is_named_once_the_plays_are_used_up():
    search = searched(lambda reverted: "passes" if 10 in reverted else "fails", plays=2)
    assert (search.culprits, search.cleared) == ([], set(FUNCTIONS[:3]))
