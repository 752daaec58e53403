"""FastDeploy's operators on a CPU, held against its declarations and its own tests of them."""

import json
import shutil
from pathlib import Path

import pytest

from mtpcheck._internal.install.checkpoints import tiny_checkpoint
from mtpcheck_testkit.kernel_changes import edit_stop_kernel
from mtpcheck_testkit.operator_tests import SCRIPTS, operator_test_outcomes, problems_in, run_under

pytestmark = pytest.mark.engine

FINDINGS = Path(__file__).parents[3] / "docs/findings/fastdeploy"

REFUSALS = """
import pathlib, sys
from mtpcheck._internal.worker.engines.fastdeploy import host
host.import_on_host(pathlib.Path.cwd())
import paddle
from fastdeploy.model_executor.ops.gpu import draft_model_postprocess as bound, top_p_candidates
ints, longs = paddle.ones([2], "int32"), paddle.ones([2, 2], "int64")
flags, probs = paddle.zeros([2], "bool"), paddle.ones([2, 4])
calls = [
    lambda: bound(longs, ints, ints, flags),
    lambda: bound(longs, ints, ints),
    lambda: bound(longs, ints, ints, base_model_stop_flags=flags),
    lambda: bound(longs, ints, None, flags),
    lambda: bound(longs, longs, ints, flags),
    lambda: top_p_candidates(probs, probs, ints, 2, max_seq_len=8),
    lambda: top_p_candidates(probs, probs, ints, 2.5, 8),
]
for call in calls:
    try:
        call()
        print("call: accepted")
    except TypeError as error:
        print("call:", error)

# The scripts that need a GPU, in the interpreter.
import runpy
sys.path.insert(0, sys.argv[1])
for script in sorted(pathlib.Path(sys.argv[1]).glob("*_kernel.py")):
    try:
        runpy.run_path(str(script))
    except AssertionError as error:
        print("script:", error)
"""
CPU_SCRIPTS = """
import pathlib, runpy, sys
sys.path.insert(0, sys.argv[1])
for script in sorted(pathlib.Path(sys.argv[1]).glob("[a-z]*.py")):
    try:
        "_kernel" in script.name or runpy.run_path(str(script))
    except AssertionError as error:
        print("script:", " ".join(str(error).split()))
assert "mtpcheck" not in sys.modules
"""


@pytest.fixture(scope="module")
def under_fastdeploy(fastdeploy_python, fastdeploy_tree, tmp_path_factory):
    def run(*arguments, scratch=None):
        scratch = scratch or tmp_path_factory.mktemp("scratch")
        return run_under(fastdeploy_python, fastdeploy_tree, scratch, *arguments)

    return run


def lines_after(label, output):
    return [line.removeprefix(label) for line in output.splitlines() if line.startswith(label)]


@pytest.mark.slow
def test_the_checkouts_own_tests_pass(fastdeploy_python, fastdeploy_tree, tmp_path):
    outcomes = operator_test_outcomes(fastdeploy_python, fastdeploy_tree, "564c78d78", tmp_path)
    assert problems_in(outcomes) == {}
    assert len(outcomes) >= 35


@pytest.fixture(scope="module")
def printed(under_fastdeploy):
    return under_fastdeploy("-c", REFUSALS, FINDINGS)


def test_an_operator_refuses_what_the_compiled_one_would(printed):
    expected = [
        "accepted",
        "takes 4 arguments, not 3; it is declared at custom_ops/gpu_ops/cpp_extensions.cc",
        "takes no keyword 'base_model_stop_flags'",
        "as tensor, not NoneType",
        "is int64, and is read as int32",
        "accepted",
        "needs 'candidates_len' as int, not float",
    ]
    for text, line in zip(expected, lines_after("call: ", printed), strict=True):
        assert text in line


def test_the_scripts_of_the_findings_show_them(under_fastdeploy, printed):
    shown = lines_after("script: ", under_fastdeploy("-c", CPU_SCRIPTS, FINDINGS) + printed)
    expected = [
        "sampler_output gets 2 of 3', 'speculate_save_output_topk gets 12 of 13",
        "the completion has the chat request's budget",
        "the bias of row 1 goes to row 0",
        "the client gets [2]",
        "offsets [1, 0, 2]",
        "it reasons again, so its reply limit no longer counts",
        "with the seed 7, as its first was; its history is [5, 6, -1, -1, -1]",
        "'min_p is never read', 'logits_processors is never read', 'logprobs are taken from [-2",
        "not swapped: ['logits_processors_args', 'max_reply_lens', 'req_ids']",
        "is fed [2, 3, 9]",
        "ends after 2 tokens",
        "a stopped row runs 1 token; a resumed row verifies [9, -1]",
        "[4.0, 2.0, 4.0]",
    ]
    for text, line in zip(expected, shown, strict=True):
        assert text in line


def test_the_gpu_comparison_sees_one_changed_kernel(under_fastdeploy, fastdeploy_tree, tmp_path):
    """Here both sides are interpreted, so this tests only the script."""
    shutil.copytree(fastdeploy_tree / "custom_ops/gpu_ops", tmp_path / "source/custom_ops/gpu_ops")
    guard = "if (!can_stop) return;"
    edit_stop_kernel(guard, f"accept_nums[bid] += 1; {guard}", tmp_path / "source")
    script = SCRIPTS / "fastdeploy_shadow.py"
    under_fastdeploy(script, tmp_path, tiny_checkpoint(), "cpu", "source", scratch=tmp_path)
    shadow = json.loads((tmp_path / "shadow.json").read_text())
    assert list(shadow["differences"]) == ["speculate_set_stop_value_multi_seqs: argument 1"]
    assert not shadow["not_run"]
    assert len(shadow["calls"]) >= 35
