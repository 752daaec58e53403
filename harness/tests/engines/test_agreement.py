"""The real engines give the reference's tokens, logprobs and drafts."""

import re

import pytest

pytestmark = pytest.mark.engine


@pytest.mark.parametrize(
    ("engine", "needs"),
    [("vllm@0.29.0", "vllm_python"), ("fastdeploy@564c78d78", "fastdeploy_tree")],
)
def test_on_a_few_prompts(engine, needs, checked, request):
    request.getfixturevalue(needs)
    done = checked("compare", engine, "reference", "--num-prompts", 6, "--profile", "quick")
    notes = {note.label: note.text for note in done.run.checks[0].notes}
    assert done.verdicts == {"compare": "pass"}, done.stdout
    assert notes["tokens"].startswith("0 of 192 differ")
    assert re.match(r"0 of \d{3} differ", notes["drafts"])
