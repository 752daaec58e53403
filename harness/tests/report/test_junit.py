"""The JUnit file, as an XML parser reads it."""

from xml.etree import ElementTree

from mtpcheck._internal.report.junit import render_junit
from mtpcheck_testkit.stored_results import run_full_of_markup, with_markup


def parsed(run):
    return ElementTree.fromstring(render_junit([run]).encode())


def test_an_error_counts_as_a_failure_and_a_check_that_did_not_run_as_an_error():
    root = parsed(run_full_of_markup())
    assert (root.get("tests"), root.get("failures"), root.get("errors")) == ("2", "1", "1")


def test_markup_and_control_characters_in_a_finding_stay_text():
    assert "<script" in parsed(run_full_of_markup()).find(".//failure").text


def test_markup_in_any_string_of_a_real_result_stays_text(write_report, sample_runs):
    markup = " ``` @team #1 <img src=x> [a](//b) \\| | *b* `\n\n# head\x1b[2J\ud800"
    junit = ElementTree.parse(write_report(*with_markup(sample_runs, markup)) / "junit.xml")
    assert junit.find(".//img") is None
    assert "<img src=x>" in junit.find(".//failure").text
