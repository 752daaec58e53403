"""Runs mtpcheck against the engines' own API servers, started on loopback with the stand-ins."""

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

from mtpcheck._internal.install.cuda_parser.command import parser_environment
from mtpref import LLM, SamplingParams

pytestmark = pytest.mark.engine

SCRIPTS = Path(__file__).with_name("scripts")
PROMPT = [5, 17, 3]
GREEDY = {"temperature": 0, "max_tokens": 16, "ignore_eos": True}


@contextmanager
def serving(command_for, key_variable, scratch):
    """Run `command_for(port)` on a free port. Yield the server's `url`, `api_key` and `pid`."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = SimpleNamespace(url=f"http://127.0.0.1:{port}", api_key=secrets.token_hex(16))
    env = {**os.environ, "PYTHONPATH": str(scratch), key_variable: server.api_key}
    env |= {"HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1", "OMP_NUM_THREADS": "1"}
    env |= parser_environment()
    (scratch / "mtpcheck").symlink_to(SCRIPTS.parents[2] / "mtpcheck")
    command, log = list(map(str, command_for(port))), scratch / "serve.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, stdout=output, stderr=output, env=env, cwd=scratch, start_new_session=True
        )
    server.pid, deadline = process.pid, time.monotonic() + 600
    try:
        while not is_ready(server):
            assert process.poll() is None, log.read_text()[-4000:]
            assert time.monotonic() < deadline, log.read_text()[-4000:]
            time.sleep(0.5)
        yield server
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def is_ready(server):
    with suppress(OSError):
        return "tiny" in http_request(server, "/v1/models")
    return False


def http_request(server, path, body=None):
    headers = {"Authorization": f"Bearer {server.api_key}", "Content-Type": "application/json"}
    with closing(HTTPConnection(server.url.removeprefix("http://"), timeout=120)) as connection:
        connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
        return connection.getresponse().read().decode()


def addresses(server):
    """Return the IP addresses at both ends of every socket of the server's processes."""
    parent = psutil.Process(server.pid)
    sockets = [s for p in (parent, *parent.children(recursive=True)) for s in p.net_connections()]
    return {end.ip for s in sockets for end in (s.laddr, s.raddr) if end}


def run_on(server, checked, *options):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("MTPCHECK_API_KEY", server.api_key)
        return checked("run", server.url, "--profile", "quick", *options)


@pytest.mark.slow
class TestVllm:
    @pytest.fixture(scope="class")
    @staticmethod
    def server(vllm_python, tiny_model, tmp_path_factory):
        scratch = tmp_path_factory.mktemp("serve")
        command = [vllm_python, SCRIPTS / "serve_vllm.py", scratch, tiny_model]
        command += ["--host", "127.0.0.1", "--served-model-name", "tiny"]
        command += ["--dtype", "float32", "--enforce-eager", "--max-model-len", 256]
        command += ["--max-num-seqs", 16, "--max-num-batched-tokens", 512]
        command += ["--speculative-config", '{"method": "mtp", "num_speculative_tokens": 2}']
        with serving(lambda port: [*command, "--port", port], "VLLM_API_KEY", scratch) as started:
            yield started

    @pytest.fixture(scope="class")
    @staticmethod
    def completion(server):
        body = {"model": "tiny", "prompt": PROMPT, "return_token_ids": True, **GREEDY}
        [choice] = json.loads(http_request(server, "/v1/completions", body))["choices"]
        return choice

    @pytest.fixture(scope="class")
    @staticmethod
    def result(server, tiny_model, checked):
        return run_on(server, checked, "--model", tiny_model)

    def test_the_server_gives_the_tokens_of_the_reference(self, completion, tiny_model):
        [expected] = LLM(tiny_model).generate([PROMPT], SamplingParams(**GREEDY))
        assert completion["token_ids"] == expected.token_ids

    @pytest.mark.usefixtures("completion")
    def test_the_server_accepts_drafts(self, server):
        metrics = http_request(server, "/metrics").splitlines()
        [line] = [m for m in metrics if m.startswith("vllm:spec_decode_num_accepted_tokens_total")]
        assert float(line.split()[-1]) > 0

    @pytest.mark.usefixtures("completion")
    def test_the_server_listens_and_connects_only_on_loopback(self, server):
        assert addresses(server) == {"127.0.0.1"}

    def test_a_run_on_its_url_passes(self, result):
        assert result.verdicts == {"decoding": "pass", "compare": "pass"}, result.stdout

    def test_a_run_reports_the_servers_acceptance(self, result):
        assert "acceptance   server: " in result.stdout

    def test_no_result_file_holds_the_api_key(self, server, result):
        assert not any(server.api_key in path.read_text() for path in result.out.iterdir())

    def test_a_wrong_api_key_is_reported(self, server, checked, monkeypatch):
        monkeypatch.setenv("MTPCHECK_API_KEY", "another")
        assert "answered 401" in checked("run", server.url).run.checks[0].reason


@pytest.mark.slow
class TestFastDeploy:
    @pytest.fixture(scope="class")
    @staticmethod
    def server(fastdeploy_python, fastdeploy_tree, tiny_model, tmp_path_factory):
        scratch = tmp_path_factory.mktemp("serve")
        for folder in ("fastdeploy", "custom_ops"):
            (scratch / folder).symlink_to(fastdeploy_tree / folder)
        command = [fastdeploy_python, SCRIPTS / "serve_fastdeploy.py", scratch, tiny_model]
        with serving(
            lambda port: [*command, port, "target_match"], "FD_API_KEY", scratch
        ) as started:
            yield started

    @pytest.fixture(scope="class")
    @staticmethod
    def result(server, tiny_model, checked):
        return run_on(server, checked, "--model", tiny_model)

    def test_its_handling_of_end_tokens_and_seeds_causes_no_finding(self, result):
        assert result.verdicts == {"decoding": "pass", "compare": "pass"}, result.stdout

    def test_a_run_reports_the_servers_acceptance(self, result):
        assert "acceptance   server: " in result.stdout

    @pytest.mark.usefixtures("result")
    def test_the_server_listens_and_connects_only_on_loopback(self, server):
        assert addresses(server) == {"127.0.0.1"}
