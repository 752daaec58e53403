"""Fixtures of all test folders. A real engine is set up in the cache on first use."""

import importlib.util
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace

import pytest

from mtpcheck._errors import UsageError
from mtpcheck.backends import _checkpoints, _environments, _sources
from mtpcheck.backends._checkpoints import tiny_checkpoint
from mtpcheck.faults._catalogue import Edit, inject
from mtpcheck.results._json import load_run


@pytest.fixture(scope="session")
def vllm_python():
    return _environments.vllm_python("0.29.0")


@pytest.fixture(scope="session")
def vllm_server(vllm_python, tmp_path_factory):
    """A real `vllm serve` on loopback, with 2 MTP drafts on the tiny checkpoint.

    Gives its `url` (without /v1), `api_key`, `model` (the served name), `checkpoint`, `pid`, `log`.
    """
    scratch, root = tmp_path_factory.mktemp("serve"), Path(__file__).parent
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = SimpleNamespace(url=f"http://127.0.0.1:{port}", api_key=secrets.token_hex(16))
    server.model, server.checkpoint, server.log = "tiny", tiny_checkpoint(), scratch / "serve.log"
    command = [vllm_python, root / "property_tests/serve_vllm.py", scratch, server.checkpoint]
    command += ["--host", "127.0.0.1", "--port", port, "--served-model-name", server.model]
    command += ["--dtype", "float32", "--enforce-eager", "--max-model-len", 256]
    command += ["--max-num-seqs", 16, "--max-num-batched-tokens", 512]
    command += ["--speculative-config", '{"method": "mtp", "num_speculative_tokens": 2}']
    env = {**os.environ, "PYTHONPATH": str(root / "harness"), "VLLM_API_KEY": server.api_key}
    env |= {"HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1", "OMP_NUM_THREADS": "1"}
    with server.log.open("wb") as log:
        process = subprocess.Popen(
            list(map(str, command)), stdout=log, stderr=log, env=env, start_new_session=True
        )
    server.pid, deadline = process.pid, time.monotonic() + 600
    try:
        while not _is_healthy(port):
            assert process.poll() is None, server.log.read_text()[-4000:]
            assert time.monotonic() < deadline, server.log.read_text()[-4000:]
            time.sleep(0.5)
        yield server
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _is_healthy(port):
    with suppress(OSError), closing(HTTPConnection("127.0.0.1", port, timeout=2)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


@pytest.fixture(scope="session")
def fastdeploy_at():
    def export(revision):
        try:
            return _sources.fastdeploy_source(revision)
        except UsageError as error:
            pytest.skip(f"not run: {error}")

    return export


@pytest.fixture(scope="session")
def fastdeploy_tree(fastdeploy_at):
    return fastdeploy_at("564c78d78")


@pytest.fixture(scope="session")
def fastdeploy_python(fastdeploy_tree):
    return _environments.fastdeploy_python()


@pytest.fixture(scope="session")
def tiny_model():
    return str(_checkpoints.tiny_checkpoint())


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One process takes all tests of real engines, so that only one engine runs at a time."""
    for item in items:
        if item.get_closest_marker("engine"):
            item.add_marker(pytest.mark.xdist_group("engine"))


@pytest.fixture(scope="session")
def mtpcheck(tmp_path_factory):
    """Runs the command line in a new process, as a user does."""

    def run(*args, cwd=None):
        command = [sys.executable, "-m", "mtpcheck", *map(str, args)]
        folder = cwd or tmp_path_factory.mktemp("cwd")
        return subprocess.run(command, capture_output=True, text=True, cwd=folder, timeout=1200)

    return run


@pytest.fixture(scope="session")
def checked(mtpcheck, tmp_path_factory):
    """Runs a command that writes a result. Gives the process, with `out` and the loaded `run`."""

    def run(*args):
        out = tmp_path_factory.mktemp("out")
        done = mtpcheck(*args, "--out", out)
        assert (out / "result.json").exists(), done.stderr
        done.out, done.run = out, load_run(out / "result.json")
        done.verdicts = {check.check: check.verdict for check in done.run.checks}
        return done

    return run


@pytest.fixture(scope="session")
def edited(tmp_path_factory):
    """Gives the root of a scratch copy of the reference engine, with (file, old, new) edits."""

    def make(*edits):
        package = Path(importlib.util.find_spec("mtpref").origin).parent
        edits = [edit if isinstance(edit, Edit) else Edit(*edit) for edit in edits]
        return inject(edits, package, tmp_path_factory.mktemp("engine")).parent

    return make
