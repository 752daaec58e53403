"""Gating changes to FastDeploy, whose open bugs must neither fail a change nor hide a new bug."""

import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from mtpcheck._internal.results.model import BLOCKED
from mtpcheck._internal.results.result_file import load_run
from mtpcheck_testkit.git_history import Repo
from mtpcheck_testkit.kernel_changes import STOP_KERNEL

pytestmark = pytest.mark.engine

SMALL_SEARCH = Path(__file__).with_name("scripts") / "small_search.py"
PROPOSER = "fastdeploy/spec_decode/mtp_cuda.py"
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


def read_out_of_bounds(text):
    """Add a read before the start of a tensor, which changes no output."""
    return text.replace("= min_tokens[bid];", "= min_tokens[bid] + 0 * stop_seqs_len[-1];")


def move_kernel_lines(text):
    """Shift every line, and give the kernel another name."""
    return "\n\n\n" + text.replace("spec_set_value_by_stop_seqs", "match_stop_sequences")


@pytest.fixture(scope="module")
def checkout(fastdeploy_tree, tmp_path_factory):
    """FastDeploy with one more known bug, in a kernel."""
    repo = Repo(tmp_path_factory.mktemp("fastdeploy"))
    for folder in ("fastdeploy", "custom_ops"):
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(fastdeploy_tree / folder, repo.path / folder, ignore=ignored)
    (repo.path / STOP_KERNEL).write_text(read_out_of_bounds((repo.path / STOP_KERNEL).read_text()))
    repo.commit("start")
    return repo


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    def run(*arguments):
        out = tmp_path_factory.mktemp("out")
        command = [sys.executable, SMALL_SEARCH, *arguments, "--out", out]
        done = subprocess.run(command, capture_output=True, text=True, cwd=out, timeout=1200)
        assert (out / "result.json").exists(), done.stderr
        done.out, done.run = out, load_run(out / "result.json")
        return done

    return run


@pytest.fixture(scope="module", params=["since", pytest.param("baseline", marks=pytest.mark.slow)])
def gate(request, checkout, checked, fastdeploy_python, tmp_path_factory):
    command = ("run", checkout.path, "--python", fastdeploy_python, "--profile", "quick")
    command += ("--checks", "decoding", "--jobs", "1")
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


def kernel_fault(run):
    [fault] = [finding for finding in run.findings if finding.path == STOP_KERNEL]
    return fault


def test_no_change_is_green_and_names_what_is_blocked(gate):
    done = gate({})
    assert done.returncode == 0, done.stdout
    assert not done.run.gate.patch
    notes = done.run.checks[0].notes
    assert any(note.label == BLOCKED and "draft_logprobs=1" in note.text for note in notes)
    fault = kernel_fault(done.run)
    assert (fault.rule, fault.line, fault.known) == ("out-of-bounds", 52, True)
    assert f"{STOP_KERNEL}:52" in done.stdout
    assert "stop_seqs_len[-1]" in "".join(fault.picture.excerpts[0].lines)
    assert f"SF:{STOP_KERNEL}" in (done.out / "lcov.info").read_text()


@pytest.mark.slow
def test_moving_known_bugs_is_green(gate):
    done = gate({PROPOSER: extract_draft_logprobs, STOP_KERNEL: move_kernel_lines}, *WITH_SOURCE)
    assert done.returncode == 0, done.stdout
    assert done.run.gate.fixed + done.run.gate.not_rechecked == ()
    assert (kernel_fault(done.run).line, kernel_fault(done.run).known) == (55, True)
    assert STOP_KERNEL in done.run.engine.edited  # So the page links to no line of the commit.


def test_a_drafter_bug_is_red_with_a_changed_kernel_and_allow_skip_and_fixes_nothing(gate):
    done = gate({PROPOSER: break_drafter, STOP_KERNEL: touch_kernel}, "--allow-skip", "decoding")
    assert done.returncode == 1, done.stdout
    assert {finding.rule for finding in done.run.errors} == {"wrong-draft", "acceptance-drop"}
    assert not done.run.gate.fixed


@pytest.mark.slow
@pytest.mark.parametrize("gate", ["since"], indirect=True)
def test_the_revision_runs_its_own_kernels(gate, mtpcheck):
    """One fault of the kernel is mended, and another is added behind a guard."""

    def change(text):
        text = text.replace(" + 0 * stop_seqs_len[-1]", "")
        added = "if (bid > 9999) {\n  return;\n}\nint past = end_ids[9999];\n"
        return text.replace("      if (is_end) {\n", f"      if (is_end) {{\n{added}")

    done = gate({STOP_KERNEL: change})
    [error] = done.run.errors
    assert (error.rule, error.path, error.line) == ("out-of-bounds", STOP_KERNEL, 136)
    [file] = done.run.gate.patch
    assert (file.reached, file.unreached) == ((52, 133, 136), (134,))
    assert (file.gaps[0].guard, file.gaps[0].guard_line) == ("bid > 9999", 133)
    gone = done.run.gate.fixed + done.run.gate.not_rechecked
    assert [finding.path for finding in gone] == [STOP_KERNEL]
    replayed = mtpcheck("replay", done.out / error.replay)
    assert replayed.returncode == 1
    assert f"{STOP_KERNEL}:136" in replayed.stdout
