"""The real engines agree with the reference engine, but for their known ways of drafting."""

import re
from pathlib import Path

import pytest

from mtpcheck._internal.install import environments
from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.results.replay import EngineChoice

pytestmark = pytest.mark.engine

#: For each engine, the fixture that installs it.
INSTALLERS = {"vllm@0.29.0": "vllm_python", "fastdeploy@564c78d78": "fastdeploy_tree"}
MASKS = ("drafting-convention", "mask_first_embedding", "warning")
FEEDS_RAW_STATE = ("drafting-convention", "feed_normed_state", "error")
DEPARTURES = {"vllm@0.29.0": [MASKS, FEEDS_RAW_STATE], "fastdeploy@564c78d78": [FEEDS_RAW_STATE]}
QUICK = ("--num-prompts", 6, "--profile", "quick")


@pytest.fixture(scope="module", params=INSTALLERS)
def comparison(checked, request):
    request.getfixturevalue(INSTALLERS[request.param])
    done = checked("compare", request.param, "reference", *QUICK)
    done.engine = request.param
    return done


def note(comparison, label):
    return {note.label: note.text for note in comparison.run.checks[0].notes}[label]


def findings(comparison):
    return [
        (finding.rule, finding.subject, finding.severity) for finding in comparison.run.findings
    ]


def test_the_only_findings_are_the_known_departures(comparison):
    assert findings(comparison) == DEPARTURES[comparison.engine], comparison.stdout


def test_no_token_differs(comparison):
    assert note(comparison, "tokens").startswith("0 of 192 differ")


def test_no_draft_differs_once_the_reference_follows_the_departures(comparison):
    assert re.match(r"0 of \d{3} differ", note(comparison, "drafts"))


@pytest.mark.slow
def test_vllm_47448_put_back_is_an_error_and_mended_masking_is_none(
    checked, scratch_copy, vllm_python
):
    """vLLM 0.35.0 has the masking and not 47448. This copy has them the other way round."""

    def change(text):
        text = re.sub(
            r"(?s)hidden_states, _ = self\.shared_head\.norm.*?return \w+, \w+"
            r"(.*?shared_head\.head, )hidden_states",
            r"raw = hidden_states + residual\n        return raw, raw"
            r"\1mtp_layer.shared_head(hidden_states)",
            text,
        )
        return text.replace("positions.unsqueeze(-1) == 0", "positions.unsqueeze(-1) < 0")

    if not Path(vllm_python).parents[1].with_name("vllm-0.35.0").exists():
        pytest.skip("not run: it needs `mtpcheck setup vllm@0.35.0`")
    python = environments.python_for("vllm@0.35.0")
    package = find_engine(EngineChoice("vllm", str(python))).package
    root = scratch_copy(package, {"model_executor/models/glm4_moe_mtp.py": change})
    done = checked("compare", root, "reference", "--python", python, *QUICK, "--max-tokens", 8)
    assert findings(done) == [FEEDS_RAW_STATE], done.stdout
