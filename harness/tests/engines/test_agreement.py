"""The real engines give the same tokens, logprobs and drafts as the reference engine."""

import re

import pytest

pytestmark = pytest.mark.engine

#: For each engine, the fixture that installs it.
INSTALLERS = {"vllm@0.29.0": "vllm_python", "fastdeploy@564c78d78": "fastdeploy_tree"}


@pytest.fixture(scope="module", params=INSTALLERS)
def comparison(checked, request):
    request.getfixturevalue(INSTALLERS[request.param])
    return checked("compare", request.param, "reference", "--num-prompts", 6, "--profile", "quick")


def note(comparison, label):
    return {note.label: note.text for note in comparison.run.checks[0].notes}[label]


def test_the_comparison_passes(comparison):
    assert comparison.verdicts == {"compare": "pass"}, comparison.stdout


def test_no_token_differs(comparison):
    assert note(comparison, "tokens").startswith("0 of 192 differ")


def test_no_draft_differs(comparison):
    assert re.match(r"0 of \d{3} differ", note(comparison, "drafts"))
