"""The real FastDeploy: its known bugs are found, and are gone from a mended copy."""

import json

import pytest

from mtpcheck._internal.search.judge import Judge
from mtpcheck._internal.search.plans.registry import plan_law

pytestmark = pytest.mark.engine

BATCH = "worker/input_batch.py"
MEND_SWAP = """

_swap_most = InputBatch.swap_states

def _swap_all(self, a, b):
    _swap_most(self, a, b)
    for rows in (self.logits_processors_args, self.req_ids, self.entropy_list):
        rows[a], rows[b] = rows[b], rows[a]
    self.max_reply_lens[a], self.max_reply_lens[b] = (
        self.max_reply_lens[b].clone(), self.max_reply_lens[a].clone())

InputBatch.swap_states = _swap_all
InputBatch.share_inputs = property(lambda self: self)
"""
MEND_RECOVERY = """

def recover_batch_index_for_sampler_output(output, index_to_batch_id, enable_pd_reorder):
    if not enable_pd_reorder:
        return
    rows = sorted(index_to_batch_id, key=index_to_batch_id.get)
    edges = output.cu_batch_token_offset.tolist()
    if output.logprobs_tensors is not None:
        entries = [i for row in rows for i in range(edges[row], edges[row + 1])]
        output.logprobs_tensors = output.logprobs_tensors._make(
            tensor[entries] for tensor in output.logprobs_tensors)
    for name in ("sampled_token_ids", "token_num_per_batch", "logits"):
        if getattr(output, name) is not None:
            setattr(output, name, getattr(output, name)[rows])
    sums = paddle.cumsum(output.token_num_per_batch).tolist()
    output.cu_batch_token_offset = paddle.to_tensor([0, *sums], dtype="int32")
"""
#: New outputs of the sampler. The mended recovery moves only the first.
NEW_OUTPUTS = {
    "moved_masks": "Optional[list[np.ndarray]]",
    "entropies": "Optional[paddle.Tensor]",
    "masks": "Optional[list[np.ndarray]]",
    "normalisers": "Optional[np.ndarray]",
}
MOVE_NEW_OUTPUT = """
    if output.moved_masks is not None:
        output.moved_masks = [output.moved_masks[row] for row in rows]
"""


@pytest.fixture(scope="module")
def found(checked, fastdeploy_tree, fastdeploy_python):
    options = ("--checks", "calls,batch", "--profile", "quick")
    return checked("run", fastdeploy_tree, "--python", fastdeploy_python, *options)


def only_error(found, rule, text):
    (finding,) = [f for f in found.run.errors if f.rule == rule and text in f.message]
    return finding


@pytest.fixture(scope="module")
def founding(found):
    """The assignment to a NamedTuple, the permuted prefix sum, and the field that stays behind."""
    return [
        only_error(found, "crash", "logprobs_tensors.logprob_token_ids ="),
        only_error(found, "broken-offsets", "cu_batch_token_offset"),
        only_error(found, "wrong-owner", "logits_processors_args"),
    ]


def test_the_run_fails(found):
    assert found.returncode == 1
    assert found.verdicts["calls"] == found.verdicts["batch"] == "fail"


def test_the_run_says_which_copy_it_imported(found, fastdeploy_tree):
    assert f"imported {fastdeploy_tree.resolve() / 'fastdeploy'}" in found.stderr


def test_the_run_lists_its_stand_ins(found):
    assert any("append_attention" in text for text in found.run.engine.stand_ins)


def test_the_call_that_lacks_an_argument_comes_with_its_condition(found):
    finding = only_error(found, "missing-argument", "'enable_pd_reorder'")
    assert (finding.path, finding.line) == ("fastdeploy/spec_decode/mtp_cuda.py", 293)
    (condition,) = [note.text for note in finding.notes if note.label == "reached if"]
    assert "substep == 0 and sampler_output.logprobs_tensors is not None" in condition


def test_batch_bugs_have_their_lines(founding):
    assert [finding.line for finding in founding] == [1238, 1212, 383]


def test_batch_bugs_are_shrunk(founding):
    for finding in founding:
        assert finding.steps[:3] == ("add A (prefill)", "add B (decode)", "reorder")
        assert len(finding.steps) <= 4


def test_views_and_rebuilt_fields_are_no_findings(found):
    fields = {f.subject.split()[0] for f in found.run.errors if f.rule == "wrong-owner"}
    assert fields == {"logits_processors_args", "max_reply_lens", "req_ids"}


def test_a_replay_fails_until_its_own_bug_is_mended(
    found, founding, mtpcheck, replay_all, scratch_copy, fastdeploy_tree, fastdeploy_python
):
    files = [found.out / finding.replay for finding in founding]
    assert mtpcheck("replay", files[2]).returncode == 1
    half = scratch_copy(fastdeploy_tree / "fastdeploy", {BATCH: lambda text: text + MEND_SWAP})
    assert replay_all(files, half, fastdeploy_python) == ["fail", "fail", "pass"]


def test_the_mended_batch_passes(
    found, founding, checked, mtpcheck, scratch_copy, fastdeploy_tree, fastdeploy_python
):
    mend = {BATCH: lambda text: text + MEND_SWAP + MEND_RECOVERY}
    root = scratch_copy(fastdeploy_tree / "fastdeploy", mend)
    assert mtpcheck("replay", found.out / founding[0].replay, root).returncode == 0
    done = checked(
        "run", root, "--python", fastdeploy_python, "--checks", "batch", "--profile", "quick"
    )
    assert (done.returncode, done.run.findings) == (0, [])


def test_new_outputs_that_recovery_forgets_are_found(started, scratch_copy, fastdeploy_tree):
    def add_outputs(text):
        last = "    logits: Optional[paddle.Tensor] = None\n"
        fields = "".join(f'    {name}: "{kind}" = None\n' for name, kind in NEW_OUTPUTS.items())
        return text.replace(last, last + fields)

    changes = {
        BATCH: lambda text: text + MEND_SWAP + MEND_RECOVERY + MOVE_NEW_OUTPUT,
        "worker/output.py": add_outputs,
    }
    with started(scratch_copy(fastdeploy_tree / "fastdeploy", changes)) as worker:
        planned = plan_law("batch", worker.describe("batch").capabilities, 1, 0).planned
        judgements = [Judge(worker, "batch").judge(scenario) for scenario in planned[:3]]
    found = {(f.rule, f.subject) for judgement in judgements for f in judgement.findings}
    assert found == {("wrong-output", name) for name in ("entropies", "masks", "normalisers")}
    assert any("moved_masks" in judgement.judged for judgement in judgements)


@pytest.mark.parametrize(("commit", "lines"), [("9db48ecb3", [1009]), ("62bd92f9b", [])])
def test_a_call_on_an_untyped_receiver_is_an_error_until_its_fix(
    mtpcheck, fastdeploy_at, commit, lines
):
    done = mtpcheck("scan", fastdeploy_at(commit), "--checks", "calls", "--format", "json")
    assert lines == [
        finding["line"]
        for finding in json.loads(done.stdout)["findings"]
        if finding["path"] == "fastdeploy/spec_decode/mtp.py"
        and finding["severity"] == "error"
        and "compute_logits" in finding["message"]
    ]
