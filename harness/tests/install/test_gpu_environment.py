"""`mtpcheck setup fastdeploy --device gpu` and `doctor`, with made-up wheels in local indexes."""

import os
import subprocess
import sys
import threading
import zipfile
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from mtpcheck._internal.cli.main import main
from mtpcheck._internal.install.devices import NoGpuError, gpu_seen_by
from mtpcheck._internal.install.engines import Engine
from mtpcheck._internal.worker.engines.registry import ENGINES

PADDLE = """
from types import SimpleNamespace as Space
__version__ = "3.3.1"
is_compiled_with_cuda = lambda: {compiled}
cuda = Space(device_count=lambda: {devices}, get_device_name=lambda: "{name}")
device = Space(cuda=cuda, set_device=lambda name: None)
class Tensor:
    __add__ = lambda self, other: self
    item = lambda self: {result}
ones = lambda shape: Tensor()
"""


def paddle(name="Made-up GPU", compiled=True, devices=1, result="2"):
    return PADDLE.format(name=name, compiled=compiled, devices=devices, result=result)


def write_index(folder, distribution, version, module, source=""):
    """Add a wheel of one module to a simple index, and return the index's folder."""
    stem = f"{distribution.replace('-', '_')}-{version}"
    wheel = folder / distribution / f"{stem}-py3-none-any.whl"
    wheel.parent.mkdir(parents=True)
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr(f"{module}.py", source)
        metadata = f"Metadata-Version: 2.1\nName: {distribution}\nVersion: {version}\n"
        archive.writestr(f"{stem}.dist-info/METADATA", metadata)
        archive.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{stem}.dist-info/RECORD", f"{module}.py,,\n")
    (wheel.parent / "index.html").write_text(f'<a href="{wheel.name}">{wheel.name}</a>')
    return folder


@pytest.fixture
def setup(tmp_path, monkeypatch, capsys):
    """Runs the command with an empty cache, and with a local folder as the default index."""
    spec = ENGINES["fastdeploy"]
    requirements = (spec.installation.requirements[0], "helper")
    installation = replace(spec.installation, requirements=requirements)
    monkeypatch.setitem(ENGINES, "fastdeploy", replace(spec, installation=installation))
    default_index = write_index(tmp_path / "default", "helper", "1.0", "helper")
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("UV_DEFAULT_INDEX", default_index.as_uri())
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("MTPCHECK_CACHE", str(tmp_path / "cache"))

    def run(*args):
        status, output = main(["setup", *map(str, args)]), capsys.readouterr()
        return status, output.out.strip(), output.err

    return run


def paddle_index(folder, source):
    return write_index(folder, "paddlepaddle-gpu", "3.3.1", "paddle", source)


def test_paddle_comes_from_the_named_index_and_the_rest_from_the_default(setup, tmp_path):
    gpu = ("fastdeploy", "--device", "gpu")
    first = paddle_index(tmp_path / "CUDA 12", paddle("first"))
    write_index(first, "helper", "2.0", "helper", "raise SystemExit('from the wrong index')")
    status, python, _ = setup(*gpu, "--index", first)
    assert (status, gpu_seen_by(python, "paddle")) == (0, "first")
    subprocess.run([python, "-c", "import helper"], check=True)
    assert setup(*gpu) == setup(*gpu, "--index", f"{first.as_uri()}/") == (0, python, "")
    second = paddle_index(tmp_path / "CUDA 13", paddle("the second"))
    assert setup(*gpu, "--index", second.as_uri())[:2] == (0, python)
    assert gpu_seen_by(python, "paddle") == "the second"


def test_an_index_without_paddle_is_an_error_and_leaves_no_environment(setup, tmp_path):
    status, _, error = setup("fastdeploy", "--device", "gpu", "--index", tmp_path / "default")
    assert (status, "paddlepaddle-gpu" in error) == (2, True)
    assert setup("fastdeploy", "--device", "gpu")[0] == 2


def test_a_password_in_the_address_is_neither_shown_nor_stored(setup, tmp_path):
    paddle_index(tmp_path / "served/full", paddle())
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        index = f"http://user:secret@127.0.0.1:{server.server_port}"
        failed = setup("fastdeploy", "--device", "gpu", "--index", f"{index}/empty")
        passed = setup("fastdeploy", "--device", "gpu", "--index", f"{index}/full")
        server.shutdown()
    assert (failed[0], passed[0]) == (2, 0)
    stamp = Path(passed[1]).parents[1] / ".mtpcheck-ready"
    assert "secret" not in f"{failed} {passed} {stamp.read_text()}"


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("fastdeploy --device gpu", "Give --index the package index"),
        ("fastdeploy --index .", "it needs --device gpu"),
        ("fastdeploy --device gpu --index nowhere", "nor a folder"),
        ("fastdeploy --device gpu --index=", "nor a folder"),
        ("vllm@0.35.0 --device gpu --index .", "leave out --index"),
        ("other --device gpu", "cannot set up 'other'"),
    ],
)
def test_bad_input_is_refused(setup, args, message):
    status, _, error = setup(*args.split())
    assert (status, message in error) == (2, True), error


@pytest.fixture
def with_paddle(tmp_path, monkeypatch):
    def install(source):
        (tmp_path / "paddle.py").write_text(source)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    return install


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (paddle(compiled=False), "is the build for CPUs"),
        (paddle(devices=0), "sees no CUDA device"),
        (paddle(result="1 / 0"), "ZeroDivisionError"),
    ],
    ids=["CPU build", "no device", "broken device"],
)
def test_a_gpu_that_paddle_cannot_use_has_a_cause(with_paddle, source, cause):
    with_paddle(source)
    with pytest.raises(NoGpuError, match=cause):
        gpu_seen_by(sys.executable, "paddle")


@pytest.mark.parametrize(
    ("devices", "lines"),
    [
        (1, ["gpu       can run", "Made-up GPU, as paddle sees it"]),
        (0, ["gpu       cannot run   Paddle 3.3.1 sees no", "setup fastdeploy --device gpu"]),
    ],
)
def test_doctor_asks_the_engines_own_framework(
    with_paddle, tmp_path, capsys, monkeypatch, devices, lines
):
    with_paddle(paddle(devices=devices))
    monkeypatch.setattr(Engine, "checkpoint", None)
    (tmp_path / "checkout/fastdeploy").mkdir(parents=True)
    (tmp_path / "checkout/fastdeploy/__init__.py").write_text("import absent_library")
    main(["doctor", str(tmp_path / "checkout"), "--device", "gpu"])
    output = capsys.readouterr().out
    assert all(line in output for line in lines), output
