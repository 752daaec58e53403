"""An error that comes from the lack of a GPU is no finding, and any other error is one."""

import runpy

import pytest

from mtpcheck._internal.worker.engines.vllm.host import is_due_to_missing_gpu

MODULE = """
from typing import TYPE_CHECKING

def is_library_available():
    return False

if is_library_available():
    from library import plan_work, launch as start
if TYPE_CHECKING:
    from library import Config
"""


@pytest.mark.parametrize(
    ("name", "is_due"), [("plan_work", True), ("start", True), ("Config", False), ("typo", False)]
)
def test_a_missing_name_is_due_to_the_gpu_only_if_a_gpu_would_import_it(
    name, is_due, tmp_path, monkeypatch
):
    monkeypatch.setenv("VLLM_PLUGINS", "mtpcheck")
    monkeypatch.chdir(tmp_path)
    (tmp_path / f"uses_{name}.py").write_text(f"{MODULE}\n{name}()\n")
    with pytest.raises(NameError) as raised:
        runpy.run_path(f"uses_{name}.py")
    assert is_due_to_missing_gpu(raised.value) == is_due
