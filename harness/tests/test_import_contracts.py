"""Each import contract of `pyproject.toml` refuses an import that breaks it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
INTERNAL = "mtpcheck._internal"
#: By the start of a contract's name: a module, and an import that it must not have.
FORBIDDEN = {
    "Imports point down the layers": ("worker/handlers.py", f"{INTERNAL}.install.engines"),
    "No two modules import each other": ("search/shrink.py", f"{INTERNAL}.search.search"),
    "The main process takes only": ("search/judge.py", f"{INTERNAL}.worker.handlers"),
    "The worker imports only": ("scenarios/batch.py", "hypothesis"),
    "In the worker, only": ("worker/trace.py", f"{INTERNAL}.tokenizer"),
    "Laws and kernel interpreters": ("worker/laws/base.py", f"{INTERNAL}.worker.engines.vllm.spec"),
    "Source checks start at once": ("static/scan.py", "torch"),
}


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    """What import-linter says of a copy of the project that has all of those imports."""
    copy = tmp_path_factory.mktemp("project")
    for folder in ("harness/mtpcheck", "reference_impl/mtpref", "scripts"):
        shutil.copytree(ROOT / folder, copy / Path(folder).name)
    shutil.copy(ROOT / "pyproject.toml", copy)
    for module, imported in FORBIDDEN.values():
        with (copy / "mtpcheck/_internal" / module).open("a") as file:
            file.write(f"import {imported}\n")
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    env = {**os.environ, "COLUMNS": "200"}
    done = subprocess.run(command, cwd=copy, env=env, capture_output=True, text=True, timeout=300)
    return [line for line in done.stdout.splitlines() if "BROKEN" in line]


@pytest.mark.parametrize("contract", FORBIDDEN)
def test_a_forbidden_import_breaks_its_contract(verdicts, contract):
    assert any(line.startswith(contract) for line in verdicts)
