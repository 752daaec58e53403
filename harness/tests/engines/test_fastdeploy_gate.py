"""Gating changes to FastDeploy, whose open bugs must neither fail a change nor hide a new bug."""

import shutil
import textwrap

import pytest

from mtpcheck._internal.results.model import BLOCKED
from mtpcheck_testkit.git_history import Repo

pytestmark = pytest.mark.engine

PROPOSER = "fastdeploy/spec_decode/mtp_cuda.py"
STOP_KERNEL = "custom_ops/gpu_ops/speculate_decoding/speculate_set_stop_value_multi_seqs.cu"
WITH_SOURCE = ("--checks", "calls,decoding")


def extract_draft_logprobs(text):
    """Move the block with the known crash into a method of its own."""
    start = text.index("                    real_bsz =", text.index("logprobs_tensors is not None"))
    end = text.index("\n                if self.parallel_config.tensor_parallel_size", start)
    body = textwrap.indent(textwrap.dedent(text[start:end]), " " * 8)
    call = "                    self._save_draft_logprobs(sampler_output)\n"
    method = f"    def _save_draft_logprobs(self, sampler_output):\n{body}\n"
    following = "    def _post_process("
    return text[:start] + call + text[end:].replace(following, method + following)


def break_drafter(text):
    """Leave the last draft of each round with a stale hidden state."""
    copy = 'self.model_inputs["target_hidden_states"].copy_(hidden_states'
    return text.replace(copy, f"if substep < self.num_model_steps - 2:\n{' ' * 20}{copy}")


def touch_kernel(text):
    return text.replace("accept_num - 2", "accept_num - 1 - 1")


@pytest.fixture(scope="module")
def checkout(fastdeploy_tree, tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("fastdeploy"))
    for folder in ("fastdeploy", "custom_ops"):
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(fastdeploy_tree / folder, repo.path / folder, ignore=ignored)
    repo.commit("start")
    return repo


@pytest.fixture(scope="module", params=["since", "baseline"])
def gate(request, checkout, checked, fastdeploy_python, tmp_path_factory):
    command = ("run", checkout.path, "--python", fastdeploy_python, "--profile", "quick")
    command += ("--checks", "decoding")
    checkout.git("checkout", ".")
    if request.param == "since":
        command += ("--since", "HEAD")
    else:
        command += ("--baseline", tmp_path_factory.mktemp("baseline") / "known.json")
        assert checked(*command, *WITH_SOURCE, "--update-baseline").returncode == 0

    def run(changes, *options):
        checkout.git("checkout", ".")
        for name, change in changes.items():
            before = (checkout.path / name).read_text()
            assert change(before) != before
            (checkout.path / name).write_text(change(before))
        return checked(*command, *options)

    return run


def test_no_change_is_green_and_names_what_is_blocked(gate):
    done = gate({})
    assert done.returncode == 0, done.stdout
    assert not done.run.gate.patch
    notes = done.run.checks[0].notes
    assert any(note.label == BLOCKED and "draft_logprobs=1" in note.text for note in notes)


def test_moving_a_known_bug_into_a_helper_is_green(gate):
    done = gate({PROPOSER: extract_draft_logprobs}, *WITH_SOURCE)
    assert done.returncode == 0, done.stdout
    assert done.run.gate.fixed + done.run.gate.not_rechecked == ()


def test_a_changed_kernel_and_allow_skip_do_not_excuse_a_drafter_bug(gate):
    done = gate({PROPOSER: break_drafter, STOP_KERNEL: touch_kernel}, "--allow-skip", "decoding")
    assert done.returncode == 1, done.stdout
    assert any(note.label == "in doubt" for note in done.run.checks[0].notes)


def test_a_drafter_bug_is_red_and_fixes_nothing(gate):
    done = gate({PROPOSER: break_drafter})
    assert done.returncode == 1, done.stdout
    assert {finding.rule for finding in done.run.errors} == {"wrong-draft", "acceptance-drop"}
    assert not done.run.gate.fixed
