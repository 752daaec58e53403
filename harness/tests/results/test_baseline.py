"""Reading baselines."""

from mtpcheck._internal.results.baseline import load_baseline
from mtpcheck_testkit.stored_results import FORMAT_1


def test_a_baseline_of_format_1_still_loads():
    (entry,) = load_baseline(FORMAT_1 / "baseline.json")
    assert (entry.rule, entry.path) == ("missing-argument", "mtpref/engine/_recovery.py")
