"""Reading the history of the nightly job."""

from mtpcheck._internal.results.history import History
from mtpcheck_testkit.stored_results import FORMAT_1


def test_a_history_of_format_1_still_loads():
    first, second = History(FORMAT_1 / "history").nights()
    assert first.runs[-1].measurements[0].by_request
    assert [finding.check for finding in second.runs[-1].errors] == ["decoding", "acceptance"]
