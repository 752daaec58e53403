"""Writing and reading `result.json`."""

import pytest

from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.results.model import FaultResult
from mtpcheck._internal.results.result_file import dump_run, load_run
from mtpcheck_testkit.stored_results import FORMAT_1, run_full_of_markup


def test_a_run_survives_a_round_trip(tmp_path):
    run = run_full_of_markup()
    run.faults.append(FaultResult("name", "family", ("batch",), seconds={"batch": 1.5}))
    (tmp_path / "result.json").write_text(dump_run(run))
    assert load_run(tmp_path / "result.json") == run


def test_a_result_of_format_1_still_loads():
    failed_checks = {finding.check for finding in load_run(FORMAT_1 / "result.json").errors}
    assert failed_checks >= {"batch", "metadata", "decoding", "sampling"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"schema": 1, "checks": [', "cut short"),
        ('{"schema": 9}', "Upgrade mtpcheck"),
        ("[]", "no format version"),
        ('{"schema": 1, "known": []}', "lacks 'checks'"),
        ('{"schema": 1, "findings": [], "checks": [{"check": "a", "verdict": "ok"}]}', "'ok'"),
    ],
)
def test_a_damaged_result_is_refused(text, message, tmp_path):
    (tmp_path / "result.json").write_text(text)
    with pytest.raises(UsageError, match=message):
        load_run(tmp_path / "result.json")
