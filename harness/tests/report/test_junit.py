"""The JUnit file, as an XML parser reads it."""

from dataclasses import replace
from xml.etree import ElementTree

from mtpcheck._internal.report.junit import render_junit
from mtpcheck._internal.results.model import CheckResult, ModelResult, Run
from mtpcheck_testkit.stored_results import gated_run, run_full_of_markup, with_markup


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


def test_a_known_error_fails_nothing_and_is_not_called_a_warning():
    root = parsed(gated_run(red=False))
    assert (root.get("failures"), root.get("errors")) == ("0", "0")
    output = root.find(".//testcase[@name='decoding']/system-out").text
    assert output.startswith("known error[decoding/crash]")
    assert "blocked: draft_logprobs" in output
    assert root.find(".//property[@name='not selected']").get("value") == "batch"


def test_a_failure_of_a_check_that_may_be_skipped_is_not_marked_as_skipped():
    run = gated_run()
    run.findings = [replace(finding, check="sampling") for finding in run.errors]
    root = parsed(run)
    assert (root.get("failures"), root.get("skipped")) == ("1", "0")


def test_every_model_that_did_not_run_is_in_the_properties():
    reasons = {"tiny:A": "no kernel", "tiny:B": "no time", "tiny:C": "no kernel"}
    models = tuple(ModelResult(name, "not-run", reason) for name, reason in reasons.items())
    root = parsed(Run([CheckResult("decoding", "pass", models=models)]))
    value = root.find(".//property[@name='not run']").get("value")
    assert value == "tiny:A, tiny:C: no kernel; tiny:B: no time"
