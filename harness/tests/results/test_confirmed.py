"""A source finding and the crash that it predicts are shown as one bug."""

from dataclasses import replace

from mtpcheck._internal.results.baseline import as_known
from mtpcheck._internal.results.confirmed import merge_confirmed
from mtpcheck._internal.results.model import Finding, Note, Run

CALL = Finding("calls", "missing-argument", "warning", "f() needs 'x'", "b.py", 3, subject="f")
CRASH = replace(CALL, check="decoding", rule="crash", severity="error", subject="TypeError in g")


def test_a_crash_on_its_line_turns_an_unsure_warning_into_a_confirmed_error():
    unsure = replace(CALL, notes=(Note("unsure", "that class may never be the receiver here"),))
    (bug,) = merge_confirmed(Run(findings=[unsure, CRASH])).findings
    assert (bug.check, bug.severity) == ("calls", "error")
    assert [note.label for note in bug.notes] == ["confirmed"]


def test_a_call_in_the_baseline_is_not_merged_with_a_new_crash():
    both = [replace(CALL, notes=(Note("known", "reported"),)), CRASH]
    assert merge_confirmed(Run(findings=both)).findings == both


def test_a_known_crash_makes_a_known_warning_on_its_line_a_known_error():
    (bug,) = merge_confirmed(Run(findings=[as_known(f, "old") for f in (CALL, CRASH)])).findings
    assert (bug.severity, bug.own_severity) == ("warning", "error")
