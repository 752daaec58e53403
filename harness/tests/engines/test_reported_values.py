"""The totals and the finish reason that are checked are the engine's own, so bugs in them show."""

from contextlib import contextmanager

import pytest

from mtpcheck._internal.install.engines import find_engine
from mtpcheck._internal.install.worker_pool import WorkerPool
from mtpcheck._internal.results.replay import EngineChoice
from mtpcheck._internal.scenarios.decoding import DecodingScenario, Request, Settings
from mtpcheck._internal.search.judge import Judge

pytestmark = pytest.mark.engine

PROMPT = tuple(range(40, 80))


def scenario(drafts, chunk=0):
    request = Request(PROMPT, 9, accept=(drafts, 0))
    return DecodingScenario(Settings(drafts, chunk=chunk, block_size=16), (request,))


def edit(*pairs):
    def change(text):
        for old, new in pairs:
            assert old in text
            text = text.replace(old, new)
        return text

    return change


@contextmanager
def rules_on(root, python, folder):
    engine = find_engine(EngineChoice(str(root), str(python)))
    with WorkerPool(engine, folder / "worker.log", timeout=300, preload=["decoding"]) as pool:
        yield lambda case: [f.rule for f in Judge(pool, "decoding").judge(case).findings]


def test_both_of_vllms_counts_are_checked(vllm_python, scratch_copy, tmp_path):
    """Each bug needs its own number of drafts, so that one copy can have both."""
    step_count = "self.num_accepted_tokens += num_accepted_tokens"
    request_count = "self.histogram[num_accepted] += 1"
    changes = {
        "v1/spec_decode/metrics.py": edit(
            (step_count, f"{step_count} == 2 or num_accepted_tokens")
        ),
        "v1/metrics/stats.py": edit((request_count, f"{request_count} + (num_accepted == 3)")),
    }
    root = scratch_copy(find_engine(EngineChoice("vllm", str(vllm_python))).package, changes)
    with rules_on(root, vllm_python, tmp_path) as rules:
        found = [rules(scenario(drafts)) for drafts in (1, 2, 3)]
    assert found == [[], ["wrong-count"], ["wrong-count"]]


def test_fastdeploys_counts_and_finish_reason_are_checked(
    fastdeploy_python, fastdeploy_tree, scratch_copy, tmp_path
):
    """The copy mends FastDeploy's count of steps without output, and gains two other bugs."""
    count_step = "self.total_step_per_request[req_id] += 1"
    changes = {
        "output/token_processor.py": edit(
            (count_step, "self.total_step_per_request[req_id] += int(accept_num) > 0"),
            ("= sum(accept_num_list)", "= sum(accept_num_list[:3])"),
        ),
        "entrypoints/openai/serving_completion.py": edit(
            ("or token_num != max_tokens", "or token_num != max_tokens or token_num == 5")
        ),
    }
    root = scratch_copy(fastdeploy_tree / "fastdeploy", changes)
    four_tokens = DecodingScenario(Settings(1, block_size=16), (Request(PROMPT, 4),))
    with rules_on(root, fastdeploy_python, tmp_path) as rules:
        assert rules(scenario(2)) == []
        assert "wrong-count" not in rules(scenario(2, chunk=16))
        assert rules(scenario(3)) == ["wrong-count"]
        assert rules(four_tokens) == ["wrong-end"]
