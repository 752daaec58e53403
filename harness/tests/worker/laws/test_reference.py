"""A run with no arguments passes on the reference engine, and covers what it should."""

import json

import pytest

from mtpcheck._internal.results.model import CHECKS

pytestmark = pytest.mark.xdist_group("reference")


@pytest.fixture(scope="module")
def default_run(mtpcheck, tmp_path_factory):
    cwd = tmp_path_factory.mktemp("user")
    done = mtpcheck("run", cwd=cwd)
    done.cwd, done.result = cwd, json.loads((cwd / "reports/latest/result.json").read_text())
    return done


def notes(done, check, label):
    (result,) = [entry for entry in done.result["checks"] if entry["check"] == check]
    return [note["text"] for note in result["notes"] if note["label"] == label]


def report_page(done):
    return done.cwd / done.stdout.splitlines()[-1].removeprefix("Report: ")


def test_every_check_passes(default_run):
    assert default_run.returncode == 0, default_run.stdout
    verdicts = {check["check"]: check["verdict"] for check in default_run.result["checks"]}
    assert verdicts == dict.fromkeys(CHECKS, "pass")
    assert default_run.result["findings"] == []


def test_the_last_line_of_output_names_the_report(default_run):
    assert "Passed" in report_page(default_run).read_text()


def test_a_junit_file_is_written_beside_the_report(default_run):
    assert report_page(default_run).with_name("junit.xml").exists()


def test_the_run_writes_only_to_the_reports_folder(default_run):
    assert [path.name for path in default_run.cwd.iterdir()] == ["reports"]


def test_every_pair_of_features_took_effect(default_run):
    assert notes(default_run, "decoding", "mixes")[0].startswith("160 of 160 pairs")


def test_every_field_was_seen_to_move(default_run):
    assert notes(default_run, "batch", "not reached") == []


def test_the_sampling_law_can_detect_a_bias_of_two_hundredths(default_run):
    biases = [float(text.split()[-1]) for text in notes(default_run, "sampling", "sensitivity")]
    assert min(biases) < 0.02


def unreached(done, path):
    return {file["path"]: file for file in done.result["unreached"]}[path]


def test_lines_that_need_a_gpu_are_listed_with_their_calls(default_run):
    calls = unreached(default_run, "mtpref/engine/_graphs.py")["calls"]
    assert "torch.cuda.CUDAGraph" in [call["callee"] for call in calls]


def test_every_line_of_the_verifier_is_reached(default_run):
    assert unreached(default_run, "mtpref/engine/_verifier.py")["lines"] == []
