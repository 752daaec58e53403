"""Fixtures for the tests of the project's two promises of compatibility.

1. A program written against a release's functions, classes, arguments or flags keeps working.
2. What users stored with a release opens, whole, in every later one.

The tests build the wheel, install it outside the checkout, and use it as a user would. What the
release had is kept in `harness/tests/stored/`.
"""

import os
import shutil
import subprocess
import sys
import venv
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]

#: Bugs for the reference engine. Each is a list of edits: (file, old text, new text).
FAULTS = {
    "call-lacks-argument": [
        ("engine/_recovery.py", "(output.logprobs, source, kernels))", "(output.logprobs, source))")
    ],
    "logit-bias-not-swapped": [
        (
            "engine/_batch.py",
            "            if isinstance(field, Tensor):\n                field[a]",
            "            if field is self.logit_bias:\n                continue\n"
            "            if isinstance(field, Tensor):\n                field[a]",
        )
    ],
    "sink-builder-rebinds-query-length": [
        (
            "layers/_metadata.py",
            "        shift = len(blocks) * self.block_size\n",
            "        shift = len(blocks) * self.block_size\n        common.max_query_len += 1\n",
        )
    ],
    "sink-builder-writes-seq-lens": [
        (
            "layers/_metadata.py",
            "        shift = len(blocks) * self.block_size\n",
            "        shift = len(blocks) * self.block_size\n"
            "        common.seq_lens[:] = common.seq_lens + shift\n",
        ),
        ("layers/_metadata.py", "seq_lens=common.seq_lens + shift,", "seq_lens=common.seq_lens,"),
    ],
    "last-draft-never-accepted": [
        (
            "kernels/_torch.py",
            "_leading(drafts == best[:, :-1], num_drafts)",
            "_leading(drafts == best[:, :-1], (num_drafts - 1).clamp(min=0))",
        )
    ],
    "verifier-ignores-temperature": [
        (
            "engine/_verifier.py",
            "probabilities(adjusted, batch, shape),",
            "probabilities(adjusted * batch.temperature[:n, None, None].clamp(min=1e-3),"
            " batch, shape),",
        )
    ],
    "draft-positions-off-by-one": [
        (
            "engine/_drafter.py",
            "seq_lens + step, common.max_seq_len + step)",
            "seq_lens + step - 1, common.max_seq_len + step)",
        )
    ],
}


@dataclass(frozen=True)
class Installation:
    """A virtual environment with the wheel in it."""

    home: Path

    @property
    def python(self):
        return self.home / "bin/python"

    @property
    def site_packages(self):
        (folder,) = self.home.glob("lib/python*/site-packages")
        return folder

    def borrow_dependencies(self):
        """Makes the libraries of the running tests importable, as installing torch takes minutes.

        Python does not read the `.pth` files of a borrowed folder, so an editable install of the
        checkout is not borrowed with it.
        """
        folders = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
        (self.site_packages / "borrowed.pth").write_text("\n".join(folders))

    def run(self, *command, cwd, status=0, **variables):
        """Runs a command as in the activated environment, and checks its exit status.

        A variable given as None is unset.
        """
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("PYTHONPATH", "PYTEST", "MTPCHECK", "GIT_"))
        }
        activated = {
            "PATH": f"{self.home / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "MTPCHECK_CACHE": self.home.parent / "cache",
        }
        environment = inherited | activated | variables
        done = subprocess.run(
            [str(word) for word in command],
            cwd=cwd,
            env={name: str(value) for name, value in environment.items() if value is not None},
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", folder, ROOT]
    subprocess.run(build, check=True)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="session")
def installed(wheel, tmp_path_factory):
    # The action expects its environment under this name.
    installation = Installation(tmp_path_factory.mktemp("runner").resolve() / "mtpcheck-env")
    venv.create(installation.home, symlinks=True)
    install = [sys.executable, "-m", "uv", "--no-config", "--no-cache", "pip", "install"]
    options = ["--quiet", "--no-deps", "--compile-bytecode", "--python", installation.python]
    subprocess.run([*install, *options, wheel], check=True)
    installation.borrow_dependencies()
    return installation


@pytest.fixture(scope="session")
def copy_engine(installed):
    """Returns a function that copies the wheel's reference engine to a folder, with some FAULTS."""

    def copy(root, *faults):
        package = shutil.copytree(installed.site_packages / "mtpref", root / "mtpref")
        for fault in faults:
            for file, old, new in FAULTS[fault]:
                text = (package / file).read_text()
                assert text.count(old) == 1, f"{fault} does not apply to {file}"
                (package / file).write_text(text.replace(old, new))
        return root

    return copy


@pytest.fixture(scope="session")
def commit_all(installed):
    """Returns a function that commits a folder's files, in a new repository if it has none."""

    def commit(folder, message):
        git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com"]
        installed.run(*git, "init", "--quiet", cwd=folder)
        installed.run(*git, "add", "--all", cwd=folder)
        installed.run(*git, "commit", "--quiet", "--no-gpg-sign", "-m", message, cwd=folder)
        return installed.run(*git, "rev-parse", "HEAD", cwd=folder).stdout.strip()

    return commit
