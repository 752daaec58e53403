"""The stand-ins for FastDeploy's operators, held against its C++ and its own tests of them."""

import io
import json
import os
import subprocess
import tarfile
from pathlib import Path

import pytest
from mtpcheck._internal.worker.engines.fastdeploy.operators.source import Kernels

import mtpcheck
from mtpcheck._internal.files import cache_dir
from mtpcheck._internal.install.checkpoints import tiny_checkpoint

pytestmark = pytest.mark.engine

HARNESS = Path(mtpcheck.__file__).parent
SCRIPTS = Path(__file__).with_name("scripts")
FINDINGS = Path(__file__).parents[3] / "docs/findings/fastdeploy"
HASHES = HARNESS / "_internal/worker/engines/fastdeploy/operators/hashes.json"
STAND_INS = json.loads(HASHES.read_text())
TESTED_AS = {
    "set_stop_value_multi_ends": "stop_generation_multi_ends",
    "speculate_schedule_cache": "speculative_schedule_cache",
}
VERIFY = ("speculate_decoding/verify_draft_tokens.cu",)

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
    lambda: bound(longs[:1], ints, ints, flags),
    lambda: top_p_candidates(probs, probs, ints, 2, max_seq_len=8),
    lambda: top_p_candidates(probs, probs, ints, 2.5, 8),
]
for call in calls:
    try:
        call()
        print("call: accepted")
    except TypeError as error:
        print("call:", error)

# The scripts that need a GPU, on the stand-ins.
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
        paths = os.pathsep.join(map(str, (HARNESS.parent, fastdeploy_tree)))
        environment = os.environ | {
            "PYTHONPATH": paths,
            "OMP_NUM_THREADS": "1",
            "TMPDIR": str(scratch),
        }
        done = subprocess.run(
            [fastdeploy_python, *arguments],
            cwd=scratch, env=environment, capture_output=True, text=True, timeout=900,
        )  # fmt: skip
        assert done.returncode == 0, done.stderr[-3000:]
        return done.stdout

    return run


def lines_after(label, output):
    return [line.removeprefix(label) for line in output.splitlines() if line.startswith(label)]


def test_stand_ins_pass_the_checkouts_own_tests(under_fastdeploy, tmp_path):
    git = ["git", f"--git-dir={cache_dir() / 'git/fastdeploy.git'}", "archive"]
    archive = subprocess.run([*git, "564c78d78:tests/operators"], capture_output=True, check=True)
    files = {name: f"test_{TESTED_AS.get(name, name)}.py" for name in STAND_INS}
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        files = {name: file for name, file in files.items() if file in tar.getnames()}
        for file in files.values():
            (tmp_path / file).write_bytes(tar.extractfile(file).read())
    script = SCRIPTS / "fastdeploy_operator_tests.py"
    under_fastdeploy(script, tmp_path, *files.values(), scratch=tmp_path)
    outcomes = json.loads((tmp_path / "outcomes.json").read_text())
    assert len(files) == 24
    for name, file in files.items():
        outcome = outcomes[file.removesuffix(".py")]
        assert (outcome["failed"], outcome["called"]) == ({}, [name])


@pytest.fixture(scope="module")
def printed(under_fastdeploy):
    return under_fastdeploy("-c", REFUSALS, FINDINGS)


def test_a_stand_in_refuses_what_its_operator_would(printed):
    expected = [
        "accepted",
        "takes 4 arguments, not 3; it is declared at custom_ops/gpu_ops/cpp_extensions.cc",
        "takes no keyword 'base_model_stop_flags'",
        "as tensor, not NoneType",
        "reads argument 2 as int32",
        "cannot work on these tensors",
        "accepted",
        "needs 'candidates_len' as int, not float",
    ]
    for text, line in zip(expected, lines_after("call: ", printed), strict=True):
        assert text in line


def test_the_scripts_of_the_findings_show_them(under_fastdeploy, printed):
    shown = lines_after("script: ", under_fastdeploy("-c", CPU_SCRIPTS, FINDINGS) + printed)
    expected = [
        "sampler_output gets 2 of 3', 'speculate_save_output_topk gets 12 of 13",
        "the bias of row 1 goes to row 0",
        "the client gets [2]",
        "offsets [1, 0, 2]",
        "with the seed 7, as its first was; its history is [5, 6, -1, -1, -1]",
        "'min_p is never read', 'logits_processors is never read', 'logprobs are taken from [-2",
        "not swapped: ['logits_processors_args', 'max_reply_lens', 'req_ids']",
        "is fed [2, 3, 9]",
        "ends after 2 tokens",
        "[4.0, 2.0, 4.0]",
    ]
    for text, line in zip(expected, shown, strict=True):
        assert text in line


def test_the_gpu_comparison_reaches_the_stand_ins(under_fastdeploy, tmp_path):
    """Here they are held against themselves, so this tests only the script."""
    script = SCRIPTS / "fastdeploy_shadow.py"
    under_fastdeploy(script, tmp_path, tiny_checkpoint(), "cpu", scratch=tmp_path)
    shadow = json.loads((tmp_path / "shadow.json").read_text())
    assert not shadow["differences"]
    assert len(shadow["calls"]) == 35


def test_a_hash_follows_code_and_not_comments(fastdeploy_tree, tmp_path):
    text = (fastdeploy_tree / "custom_ops/gpu_ops" / VERIFY[0]).read_text()
    copy, kernels = tmp_path / "custom_ops/gpu_ops" / VERIFY[0], Kernels(tmp_path / "fastdeploy")
    assert "is not in" in kernels.doubt("verify_draft_tokens", VERIFY)
    copy.parent.mkdir(parents=True)
    copy.write_text(f"// a remark\n{text}\n\n")
    assert kernels.doubt("verify_draft_tokens", VERIFY) is None
    copy.write_text(text.replace("==", "!="))
    assert "is not the one" in kernels.doubt("verify_draft_tokens", VERIFY)
