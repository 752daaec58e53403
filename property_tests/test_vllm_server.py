"""A real `vllm serve` with the stand-ins: it speculates, and it stays on loopback."""

import json
from contextlib import closing
from http.client import HTTPConnection

import psutil
import pytest

from mtpref import LLM, SamplingParams

pytestmark = pytest.mark.engine


def ask(server, path, body=None):
    headers = {"Authorization": f"Bearer {server.api_key}", "Content-Type": "application/json"}
    with closing(HTTPConnection(server.url.removeprefix("http://"), timeout=120)) as connection:
        connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
        return connection.getresponse().read().decode()


def test_it_speculates_and_gives_the_tokens_of_the_reference(vllm_server):
    prompt, options = [5, 17, 3], {"temperature": 0, "max_tokens": 16, "ignore_eos": True}
    body = {"model": vllm_server.model, "prompt": prompt, "return_token_ids": True, **options}
    [choice] = json.loads(ask(vllm_server, "/v1/completions", body))["choices"]
    [wanted] = LLM(vllm_server.checkpoint).generate([prompt], SamplingParams(**options))
    assert choice["token_ids"] == wanted.token_ids
    metrics = ask(vllm_server, "/metrics").splitlines()
    [line] = [m for m in metrics if m.startswith("vllm:spec_decode_num_accepted_tokens_total")]
    assert float(line.split()[-1]) > 0


def test_it_listens_and_connects_only_on_loopback(vllm_server):
    parent = psutil.Process(vllm_server.pid)
    sockets = [s for p in (parent, *parent.children(recursive=True)) for s in p.net_connections()]
    assert {end.ip for s in sockets for end in (s.laddr, s.raddr) if end} == {"127.0.0.1"}


def test_a_run_on_its_url_passes_and_keeps_the_key(vllm_server, checked, monkeypatch):
    monkeypatch.setenv("MTPCHECK_API_KEY", vllm_server.api_key)
    done = checked("run", vllm_server.url, "--model", vllm_server.checkpoint, "--profile", "quick")
    assert done.verdicts == {"decoding": "pass", "compare": "pass"}, done.stdout
    assert "acceptance   server: " in done.stdout
    assert not any(vllm_server.api_key in path.read_text() for path in done.out.iterdir())
    monkeypatch.setenv("MTPCHECK_API_KEY", "another")
    assert "answered 401" in checked("run", vllm_server.url).run.checks[0].reason
