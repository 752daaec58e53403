"""A git checkout of the reference engine with a known bug, and changes to its work tree."""

import importlib.util
import shutil
from pathlib import Path

import pytest

from mtpcheck._internal.commands.faults.definitions import inject, load_faults
from mtpcheck_testkit.git_history import Repo

_PACKAGE = Path(importlib.util.find_spec("mtpref").origin).parent


class Checkout(Repo):
    def with_faults(self, *names, edits=()):
        """Make the work tree the reference engine with these faults."""
        shutil.rmtree(self.path / "mtpref", ignore_errors=True)
        faults = load_faults(names) if names else []
        inject([*(e for fault in faults for e in fault.edits), *edits], _PACKAGE, self.path)
        return self


@pytest.fixture(scope="session")
def checkout_with(tmp_path_factory):
    def make(*faults):
        checkout = Checkout(tmp_path_factory.mktemp("checkout")).with_faults(*faults)
        (checkout.path / ".gitignore").write_text("__pycache__\n")
        checkout.commit("start")
        return checkout

    return make
