"""The fixtures and the scenario files in a project's own pytest session."""

import json
import os
import re
import subprocess
import sys

import pytest

from mtpcheck_testkit.toy_engine import SKIPS_AFTER_100_TOKENS

OWN_TESTS = """
from hypothesis import given, strategies as st
from mtpcheck.testing import Params, SamplingScenario, decoding_scenarios

@given(st.data())
def test_property(mtpcheck_engine, data):
    mtpcheck_engine.check(data.draw(decoding_scenarios(mtpcheck_engine)))

def test_other_law(mtpcheck_engine):
    mtpcheck_engine.check(SamplingScenario(params=(Params(),)))

def test_one_engine_for_equal_arguments(mtpcheck_engine, mtpcheck_engine_factory):
    assert mtpcheck_engine_factory("toy") is mtpcheck_engine
    assert mtpcheck_engine_factory(engine_args={"size": 1}) is not mtpcheck_engine

def test_other_engine(mtpcheck_engine_factory):
    mtpcheck_engine_factory("vllm")
"""
#: Under this profile, each example is too slow, unless the plugin lifts the deadline.
STRICT_PROFILE = """
from hypothesis import settings
settings.register_profile("strict", deadline=0.001, max_examples=5, derandomize=True)
settings.load_profile("strict")
"""


def run_pytest(cwd, *args):
    """Run pytest in a new process. Return the process, with each test's result in `outcomes`."""
    env = {k: v for k, v in os.environ.items() if not k.startswith(("PYTEST_", "HYPOTHESIS_"))}
    command = [sys.executable, "-m", "pytest", "-v", "-ra", "--assert=plain", *map(str, args)]
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=600)
    done.outcomes = dict(re.findall(r"::(\w+) ([A-Z]+)", done.stdout))
    return done


@pytest.fixture
def project(toy):
    checkout = toy(SKIPS_AFTER_100_TOKENS)
    (checkout / "pytest.ini").write_text("[pytest]\n")
    (checkout / "conftest.py").write_text(STRICT_PROFILE)
    (checkout / "test_own.py").write_text(OWN_TESTS)
    return checkout


def test_in_a_checkout_the_fixture_needs_no_option_and_a_property_no_settings(project):
    done = run_pytest(project)
    assert done.outcomes == {
        "test_property": "PASSED",
        "test_other_law": "FAILED",
        "test_one_engine_for_equal_arguments": "PASSED",
        "test_other_engine": "FAILED",
    }, done.stdout
    assert "no verdict for sampling on toy: its adapter does not run this law" in done.stdout
    assert "the tests are not in a checkout of vllm" in done.stdout


def test_the_fixtures_options_add_no_check_and_may_allow_a_skip(project, tmp_path):
    (tmp_path / "tests").mkdir()
    (project / "test_own.py").rename(tmp_path / "tests/test_own.py")
    options = (f"--mtpcheck-engine={project}", "--mtpcheck-allow-skip=sampling", "-k", "other")
    done = run_pytest(tmp_path / "tests", *options, f"--mtpcheck-python={sys.executable}")
    assert done.outcomes == {"test_other_law": "SKIPPED", "test_other_engine": "FAILED"}
    assert "not run: its adapter does not run this law" in done.stdout
    assert "this test is about vllm, but the session's engine is toy" in done.stdout


def test_the_ini_key_adds_files_to_the_search_and_the_option_plays_them_alone(project):
    for name, length in (("short", 5), ("long", 120)):
        scenario = {"requests": [{"prompt": "Hello", "max_tokens": length}]}
        (project / f"{name}.json").write_text(json.dumps(scenario))
    ini = (
        "mtpcheck = .\nmtpcheck_profile = quick\nmtpcheck_out = out\nmtpcheck_scenarios = long.json"
    )
    (project / "pytest.ini").write_text(f"[pytest]\n{ini}\n")

    def decoding_check(*options):
        done = run_pytest(project, "mtpcheck::decoding", *options)
        (check,) = json.loads((project / "out/decoding/result.json").read_text())["checks"]
        return done, check

    done, check = decoding_check()
    assert (done.outcomes, check["cases"] > 20) == ({"decoding": "FAILED"}, True)
    assert re.search(r"scenario +long\.json", done.stdout)
    done, check = decoding_check("--mtpcheck-scenario=short.json")
    assert (done.outcomes, check["cases"]) == ({"decoding": "PASSED"}, 1)
