"""The nightly job on a machine without a GPU."""

from pathlib import Path

import pytest

from mtpcheck._internal.cli.main import main


@pytest.mark.usefixtures("gpu_test_file")
def test_without_a_gpu_the_job_fails_and_writes_nothing(monkeypatch, capsys):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert main(["nightly"]) == 2
    error = capsys.readouterr().err
    assert "sees no CUDA device. To run the CPU paths instead, pass --cpu" in error
    assert not Path("reports").exists()
