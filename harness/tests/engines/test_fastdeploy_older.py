"""The adapter on a commit whose launcher, verifier, drafter and scheduler all differ.

This one refuses an odd batch, selects its verifier by the environment, has logits for all of the
drafter's tokens, drafts up to a request's end, and has no call for an abort.
"""

import pytest

from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings
from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.search.judge import Judge

pytestmark = pytest.mark.engine

SCENARIO = DecodingScenario(
    Settings(drafts=2, block_size=8),
    (Request((37, 148), 9), Request((219, 101, 197), 6, accept=(2, 0))),
)


@pytest.fixture(scope="module")
def older(started, fastdeploy_at):
    with started(fastdeploy_at("e2332a111")) as worker:
        capabilities = worker.describe("decoding").capabilities.decoding
        return capabilities, Judge(worker, "decoding").judge(SCENARIO)


def test_only_its_kernels_are_found_at_fault(older):
    _, judgement = older
    assert {finding.rule for finding in judgement.findings} == {"out-of-bounds"}
    assert {"an accepted draft", "a rejected draft"} <= set(judgement.judged)
    assert judgement.counts["drafts"].judged


def test_what_it_lacks_is_out_of_reach(older):
    capabilities, _ = older
    lacking = {"abort_after", "async_scheduling", "the default verification, topp"}
    assert lacking <= set(capabilities.unsupported)
    assert capabilities.lossy is None


@pytest.mark.parametrize(("commit", "has_bug"), [("9db48ecb3", True), ("62bd92f9b", False)])
def test_the_missing_forward_meta_is_found_until_its_fix(started, fastdeploy_at, commit, has_bug):
    request = Request((37, 148), 4, Params(draft_logprobs=1))
    with started(fastdeploy_at(commit)) as worker:
        judgement = Judge(worker, "decoding").judge(
            DecodingScenario(Settings(drafts=1), (request,))
        )
    crashes = [finding.message for finding in judgement.findings if finding.rule == "crash"]
    assert any("TypeError" in text and "forward_meta" in text for text in crashes) == has_bug
    assert len(crashes) == has_bug
