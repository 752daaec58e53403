"""The adapter still drives a FastDeploy in which much of what it uses is moved or renamed."""

import re
import shutil

import pytest

pytestmark = pytest.mark.engine

MOVED = {
    "fastdeploy/worker/input_batch.py": "fastdeploy/worker/batch_state.py",
    "fastdeploy/worker/gpu_model_runner.py": "fastdeploy/worker/cuda_runner.py",
    "custom_ops/gpu_ops/speculate_decoding/speculate_preprocess.cu": "custom_ops/gpu_ops/inputs.cu",
}
RENAMED = (
    "recover_batch_index_for_sampler_output", "recover_batch_index_for_output", "_process_reorder",
    "_init_speculative_proposer", "_load_model", "insert_tasks_v1", "MTPProposer", "BatchRequest",
    "_prepare_inputs", "initialize_fd_config",
)  # fmt: skip


@pytest.mark.slow
def test_known_bugs_are_found_in_moved_and_renamed_code(
    fastdeploy_tree, fastdeploy_python, checked, tmp_path
):
    for folder in ("fastdeploy", "custom_ops"):
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(fastdeploy_tree / folder, tmp_path / folder, ignore=ignored)
    words = {name: f"{name}_renamed" for name in RENAMED}
    for old, new in MOVED.items():
        (tmp_path / old).rename(tmp_path / new)
        words[old.removesuffix(".py").replace("/", ".")] = new.removesuffix(".py").replace("/", ".")
    pattern = re.compile(rf"\b({'|'.join(map(re.escape, words))})\b")
    for path in (tmp_path / "fastdeploy").rglob("*.py"):
        path.write_text(pattern.sub(lambda found: words[found[0]], path.read_text()))

    options = ("--python", fastdeploy_python, "--profile", "quick")
    done = checked("run", tmp_path, *options, "--checks", "batch,metadata")
    assert done.verdicts == {"batch": "fail", "metadata": "pass"}, done.stdout
    assert "fastdeploy/worker/batch_state.py" in {finding.path for finding in done.run.findings}
    assert "custom_ops/gpu_ops/inputs.cu" in {file.path for file in done.run.unreached}
