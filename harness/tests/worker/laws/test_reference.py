"""Every check passes on the reference engine, and has earned it."""

import json

import pytest

from mtpcheck._internal.results.model import CHECKS

pytestmark = pytest.mark.xdist_group("reference")


@pytest.fixture(scope="module")
def bare_run(mtpcheck, tmp_path_factory):
    cwd = tmp_path_factory.mktemp("user")
    done = mtpcheck("run", cwd=cwd)
    done.cwd, done.result = cwd, json.loads((cwd / "reports/latest/result.json").read_text())
    return done


def notes(done, check, label):
    (result,) = [one for one in done.result["checks"] if one["check"] == check]
    return [note["text"] for note in result["notes"] if note["label"] == label]


def test_every_check_passes(bare_run):
    assert bare_run.returncode == 0, bare_run.stdout
    verdicts = {check["check"]: check["verdict"] for check in bare_run.result["checks"]}
    assert verdicts == dict.fromkeys(CHECKS, "pass")
    assert bare_run.result["findings"] == []


def test_it_says_where_the_report_is(bare_run):
    page = bare_run.cwd / bare_run.stdout.splitlines()[-1].removeprefix("Report: ")
    assert "Passed" in page.read_text()
    assert page.with_name("junit.xml").exists()
    assert [path.name for path in bare_run.cwd.iterdir()] == ["reports"]


def test_every_pair_of_features_took_effect(bare_run):
    assert notes(bare_run, "decoding", "mixes")[0].startswith("160 of 160 pairs")


def test_every_field_was_seen_to_move(bare_run):
    assert notes(bare_run, "batch", "not reached") == []


def test_the_stated_sensitivity_is_within_two_hundredths(bare_run):
    assert (
        min(float(text.split()[-1]) for text in notes(bare_run, "sampling", "sensitivity")) < 0.02
    )


def test_lines_that_need_a_gpu_are_listed_with_their_calls(bare_run):
    files = {file["path"]: file for file in bare_run.result["unreached"]}
    assert "torch.cuda.CUDAGraph" in [
        c["callee"] for c in files["mtpref/engine/_graphs.py"]["calls"]
    ]
    assert files["mtpref/engine/_verifier.py"]["lines"] == []
