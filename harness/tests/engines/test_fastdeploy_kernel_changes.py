"""A bug in one of FastDeploy's kernels is new to the gate, and a kernel's fix passes its replay."""

import shutil
from pathlib import Path

import pytest

from mtpcheck._internal.results.law_record import Outcome
from mtpcheck._internal.search.gate.law_gate import Earlier, LawGate
from mtpcheck._internal.search.judge import Judge
from mtpcheck._internal.search.plans.decoding import planned_decoding
from mtpcheck_testkit.kernel_changes import KERNEL_BUGS, edit_stop_kernel
from mtpcheck_testkit.scratch import linked_copy

pytestmark = pytest.mark.engine

FINDINGS = Path(__file__).parents[3] / "docs/findings/fastdeploy"


@pytest.fixture
def copy(fastdeploy_tree, tmp_path):
    linked_copy(fastdeploy_tree / "fastdeploy", tmp_path)
    (tmp_path / "custom_ops").unlink()
    shutil.copytree(fastdeploy_tree / "custom_ops/gpu_ops", tmp_path / "custom_ops/gpu_ops")
    return tmp_path


@pytest.fixture(scope="module")
def unchanged(started, fastdeploy_tree):
    with started(fastdeploy_tree) as pool:
        yield pool


def stop_sequences_in(scenario):
    return sum(request.stop == "sequence" for request in scenario.requests)


@pytest.mark.parametrize("bug", KERNEL_BUGS)
def test_a_planned_scenario_of_the_quick_profile_gets_worse(bug, copy, started, unchanged):
    """benchmarks/gate/kernel_bugs.py shows the same with the whole search of `--since`."""
    KERNEL_BUGS[bug](copy)
    planned = planned_decoding(unchanged.describe("decoding").capabilities.decoding, 1, 0)
    scenarios = sorted(planned, key=lambda s: stop_sequences_in(s) < 2)  # The order saves time.
    before = Judge(unchanged, "decoding").judge
    earlier = Earlier(outcome=lambda s: Outcome.of(before(s)), reason_for_all="it is older")
    with started(copy) as pool:
        gate = LawGate(earlier, Judge(pool, "decoding").judge, lambda finding: frozenset())
        assert any(f.severity == "error" for s in scenarios for f in gate.judge(s).findings)


def test_mending_the_kernel_passes_the_replay_of_min_tokens(copy, replay_all, fastdeploy_python):
    """test_fastdeploy_mtp.py shows that the replay fails without the change."""
    too_short = "step_idx_now + accept_idx + 1 < stop_seq_len"
    too_soon = "step_idx_now + accept_idx + 1 <= min_token_limit"
    edit_stop_kernel(f"if ({too_short})", f"if ({too_short} || {too_soon})", copy)
    replay = FINDINGS / "stop-before-min-tokens.json"
    assert replay_all([replay], copy, fastdeploy_python) == ["pass"]
