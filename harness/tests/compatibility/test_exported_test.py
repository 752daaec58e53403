"""Under the wheel, an exported test fails on its bug and passes on the fix.

The checkout's own conftest.py needs the engine's dependencies, which mtpcheck's Python lacks.
"""

import json
import shlex
import subprocess
from pathlib import Path

import pytest

from mtpcheck._internal.files import cache_dir
from mtpcheck._internal.install.sources import git_directory
from mtpcheck_testkit.scratch import linked_copy, rewrite
from mtpcheck_testkit.toy_engine import (
    KEEPS_REJECTED_DRAFT,
    TOY_BACKEND,
    TOY_ENGINE,
    write_distribution,
)

pytestmark = pytest.mark.xdist_group("wheel")

FINDINGS = Path(__file__).parents[3] / "docs/findings"


def export_and_fix(installed, checkout, replay, fix, failure, options=(), **variables):
    """Export a finding into a checkout, and follow the messages as a maintainer would."""

    def run(*command, status):
        return installed.run(*command, cwd=checkout, status=status, **variables)

    test = "tests/test_regression.py"
    exported = run("mtpcheck", "replay", replay, ".", "--export", test, *options, status=1)
    assert str(checkout) not in (checkout / test).read_text()
    (printed,) = (
        shlex.split(line) for line in exported.stdout.splitlines() if " -m pytest " in line
    )

    refused = run("python", "-m", "pytest", test, status=pytest.ExitCode.USAGE_ERROR)
    assert "ImportError while loading conftest" in refused.stderr
    assert "Add --noconftest" in refused.stderr
    assert failure in run(*printed, status=1).stdout
    fix()
    assert "1 passed" in run("python", "-m", "pytest", test, "--noconftest", status=0).stdout


def test_in_a_small_checkout(installed, tmp_path):
    site = write_distribution(tmp_path, "toy_backend", TOY_BACKEND, {"toy": "toy_backend:Toy"})
    checkout = tmp_path / "checkout"
    files = {
        "toy/__init__.py": TOY_ENGINE.replace(*KEEPS_REJECTED_DRAFT),
        "tests/conftest.py": "import a_dependency_of_the_engine\n",
        "case.json": json.dumps({"requests": [{"prompt": [3]}]}),
    }
    for name, text in files.items():
        (checkout / name).parent.mkdir(parents=True, exist_ok=True)
        (checkout / name).write_text(text)
    options = ("--scenario", "case.json", "--out", tmp_path / "out")
    installed.run("mtpcheck", "run", ".", *options, cwd=checkout, status=1, PYTHONPATH=site)
    export_and_fix(
        installed,
        checkout,
        tmp_path / "out/replays/decoding-1.json",
        fix=lambda: (checkout / "toy/__init__.py").write_text(TOY_ENGINE),
        failure="wrong-token: token_ids",
        PYTHONPATH=site,
    )


@pytest.mark.slow
def test_in_a_checkout_of_fastdeploy(installed, fastdeploy_tree, fastdeploy_python, tmp_path):
    package = linked_copy(fastdeploy_tree / "fastdeploy", tmp_path)
    own_files = ("pyproject.toml", "tests/conftest.py", "tests/e2e/utils")
    git = ["git", f"--git-dir={git_directory('fastdeploy')}", "archive", "564c78d78", *own_files]
    archive = subprocess.run(git, check=True, capture_output=True).stdout
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive, check=True)
    mend = ('swap_data(self.share_inputs["rope_emb"], i1, i2)', "swap_data(self.rope_emb, i1, i2)")
    export_and_fix(
        installed,
        tmp_path,
        FINDINGS / "fastdeploy/swap-multimodal.json",
        fix=lambda: rewrite(package / "worker/input_batch.py", lambda text: text.replace(*mend)),
        failure="crash: AttributeError in swap_states",
        options=("--python", fastdeploy_python),
        MTPCHECK_CACHE=cache_dir(),  # It has the environment that `mtpcheck setup` makes.
    )
