"""The engines' own API servers, with the stand-ins, on loopback."""

import json
import os
import secrets
import signal
import socket
import subprocess
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from mtpref import LLM, SamplingParams

pytestmark = pytest.mark.engine

HERE = Path(__file__).with_name("scripts")


@contextmanager
def serving(command_for, key_variable, scratch):
    """Starts the command for a free port. Gives the server's `url`, `api_key` and `pid`."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = SimpleNamespace(url=f"http://127.0.0.1:{port}", api_key=secrets.token_hex(16))
    env = {**os.environ, "PYTHONPATH": str(scratch), key_variable: server.api_key}
    env |= {"HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1", "OMP_NUM_THREADS": "1"}
    (scratch / "mtpcheck").symlink_to(HERE.parents[2] / "mtpcheck")
    command, log = list(map(str, command_for(port))), scratch / "serve.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, stdout=output, stderr=output, env=env, cwd=scratch, start_new_session=True
        )
    server.pid, deadline = process.pid, time.monotonic() + 600
    try:
        while not answers(server):
            assert process.poll() is None, log.read_text()[-4000:]
            assert time.monotonic() < deadline, log.read_text()[-4000:]
            time.sleep(0.5)
        yield server
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def answers(server):
    with suppress(OSError):
        return "tiny" in ask(server, "/v1/models")
    return False


def ask(server, path, body=None):
    headers = {"Authorization": f"Bearer {server.api_key}", "Content-Type": "application/json"}
    with closing(HTTPConnection(server.url.removeprefix("http://"), timeout=120)) as connection:
        connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
        return connection.getresponse().read().decode()


def addresses(server):
    parent = psutil.Process(server.pid)
    sockets = [s for p in (parent, *parent.children(recursive=True)) for s in p.net_connections()]
    return {end.ip for s in sockets for end in (s.laddr, s.raddr) if end}


class TestVllm:
    @pytest.fixture(scope="class")
    @staticmethod
    def server(vllm_python, tiny_model, tmp_path_factory):
        scratch = tmp_path_factory.mktemp("serve")
        command = [vllm_python, HERE / "serve_vllm.py", scratch, tiny_model]
        command += ["--host", "127.0.0.1", "--served-model-name", "tiny"]
        command += ["--dtype", "float32", "--enforce-eager", "--max-model-len", 256]
        command += ["--max-num-seqs", 16, "--max-num-batched-tokens", 512]
        command += ["--speculative-config", '{"method": "mtp", "num_speculative_tokens": 2}']
        with serving(lambda port: [*command, "--port", port], "VLLM_API_KEY", scratch) as started:
            yield started

    def test_it_speculates_and_gives_the_tokens_of_the_reference(self, server, tiny_model):
        prompt, options = [5, 17, 3], {"temperature": 0, "max_tokens": 16, "ignore_eos": True}
        body = {"model": "tiny", "prompt": prompt, "return_token_ids": True, **options}
        [choice] = json.loads(ask(server, "/v1/completions", body))["choices"]
        [wanted] = LLM(tiny_model).generate([prompt], SamplingParams(**options))
        assert choice["token_ids"] == wanted.token_ids
        metrics = ask(server, "/metrics").splitlines()
        [line] = [m for m in metrics if m.startswith("vllm:spec_decode_num_accepted_tokens_total")]
        assert float(line.split()[-1]) > 0

    def test_it_listens_and_connects_only_on_loopback(self, server):
        assert addresses(server) == {"127.0.0.1"}

    def test_a_run_on_its_url_passes_and_keeps_the_key(
        self, server, tiny_model, checked, monkeypatch
    ):
        monkeypatch.setenv("MTPCHECK_API_KEY", server.api_key)
        done = checked("run", server.url, "--model", tiny_model, "--profile", "quick")
        assert done.verdicts == {"decoding": "pass", "compare": "pass"}, done.stdout
        assert "acceptance   server: " in done.stdout
        assert not any(server.api_key in path.read_text() for path in done.out.iterdir())
        monkeypatch.setenv("MTPCHECK_API_KEY", "another")
        assert "answered 401" in checked("run", server.url).run.checks[0].reason


def test_fastdeploys_end_tokens_and_seeds_raise_no_alarm(
    fastdeploy_python, fastdeploy_tree, tiny_model, checked, monkeypatch, tmp_path
):
    (tmp_path / "fastdeploy").symlink_to(fastdeploy_tree / "fastdeploy")
    command = [fastdeploy_python, HERE / "serve_fastdeploy.py", tmp_path, tiny_model]
    with serving(lambda port: [*command, port, "target_match"], "FD_API_KEY", tmp_path) as server:
        monkeypatch.setenv("MTPCHECK_API_KEY", server.api_key)
        options = ("--model", tiny_model, "--profile", "quick", "--engine-arg", "lossy=false")
        done = checked("run", server.url, *options)
        assert addresses(server) == {"127.0.0.1"}
    assert done.verdicts == {"decoding": "pass", "compare": "pass"}, done.stdout
    assert "acceptance   server: " in done.stdout
