"""Bugs that a test and a benchmark put into a copy of FastDeploy 564c78d78's kernels."""

import subprocess
from functools import partial

from mtpcheck._internal.install.sources import git_directory

STOP_KERNEL = "custom_ops/gpu_ops/speculate_decoding/speculate_set_stop_value_multi_seqs.cu"


def edit_stop_kernel(old, new, root):
    path = root / STOP_KERNEL
    text = path.read_text()
    assert text.count(old) == 1
    path.write_text(text.replace(old, new))


def undo_in_kernels(commit, root):
    git = ["git", f"--git-dir={git_directory('fastdeploy')}"]
    diff = subprocess.check_output([*git, "diff", commit, f"{commit}~", "--", "custom_ops"])
    subprocess.run(["git", "apply"], input=diff, cwd=root, check=True)


#: Each takes the root of a copy.
KERNEL_BUGS = {
    "undo-22a4f6019": partial(undo_in_kernels, "22a4f6019"),
    "undo-e83d45833": partial(undo_in_kernels, "e83d45833"),
    "stop-past-the-row": partial(edit_stop_kernel, "? accept_num - 2", "? accept_num - 1"),
}
