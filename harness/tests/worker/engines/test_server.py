"""The client's guards and dialects, against a small server on loopback around the reference engine.

`harness/tests/engines/test_servers.py` runs the same client against vLLM's and FastDeploy's own.
"""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from mtpcheck._internal.worker.engines.protocol import UnsupportedError
from mtpcheck._internal.worker.engines.server.client import Client
from mtpref import LLM, SamplingParams

KEY = "sk-test/0123456789"
END = 2  # of the tiny checkpoint
SAMPLING = (
    "temperature", "top_k", "seed", "max_tokens", "logprobs", "stop_token_ids", "min_tokens",
    "repetition_penalty", "presence_penalty", "frequency_penalty",
)  # fmt: skip


def as_text(entries):
    tops = [{e.token_id: e.logprob} | e.top for e in entries]
    return {
        "tokens": [f"t{entry.token_id}" for entry in entries],
        "token_logprobs": [entry.logprob for entry in entries],
        "top_logprobs": [{f"t{token}": value for token, value in t.items()} for t in tops],
    }


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send(200, {"data": [{"id": "tiny", "owned_by": self.server.owner}]})

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.posts += 1
        if server.troubles:
            return server.troubles.pop(0)(self)
        params = {name: body[name] for name in SAMPLING if name in body}
        params["logit_bias"] = {int(t): bias for t, bias in body.get("logit_bias", {}).items()}
        if server.draft_logprobs and body.get("include_draft_logprobs"):
            params["draft_logprobs"] = body["logprobs"]
        ends = server.owner == "FastDeploy"  # which counts an end token among the output
        params["max_tokens"] -= ends
        with server.lock:
            (output,) = server.llm.generate([body["prompt"]], SamplingParams(**server.bend(params)))
        if ends and output.token_ids[-1] != END:
            output.token_ids.append(END)
            output.logprobs.extend(output.logprobs[-1:])
        choices = [self.choice(output, slice(None))]
        if not body["stream"]:
            return self.send(200, {"choices": choices})
        choices = [self.choice(output, slice(0, 2)), self.choice(output, slice(2, None))]
        events = [json.dumps({"choices": [one]}) for one in choices][: server.events]
        return self.send(200, "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"]))

    def choice(self, output, part):
        choice = {"text": "x", "finish_reason": output.finish_reason}
        choice["logprobs"] = as_text(output.logprobs[part])
        choice["draft_logprobs"] = as_text(self.server.shift(output.draft_logprobs)[part])
        if self.server.owner == "FastDeploy":
            choice["completion_token_ids"] = output.token_ids[part]
            rejected = output.num_drafted - output.num_accepted
            counts = {"accepted_tokens": output.num_accepted, "rejected_tokens": rejected}
            choice["speculate_metrics"] = counts
        return choice

    def send(self, status, content, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write((content if isinstance(content, str) else json.dumps(content)).encode())

    def log_message(self, *words):
        pass


@pytest.fixture
def server(tiny_model, monkeypatch):
    monkeypatch.setenv("MTPCHECK_API_KEY", KEY)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as made:
        made.llm, made.lock, made.bend = LLM(tiny_model), threading.Lock(), lambda params: params
        made.owner, made.troubles, made.posts, made.events = "FastDeploy", [], 0, 2
        made.draft_logprobs, made.shift = False, lambda entries: entries
        made.url = f"http://127.0.0.1:{made.server_port}"
        threading.Thread(target=made.serve_forever, args=(0.02,), daemon=True).start()
        yield made
        made.shutdown()


def complete(server, **body):
    client = Client(
        f"{server.url}/v1", timeout=0.5, retries=2, connections=1, variable="MTPCHECK_API_KEY"
    )
    return client.complete({"prompt": [5], "max_tokens": 2, "stream": False, **body})


def test_a_busy_server_is_asked_again_but_not_for_ever(server):
    server.troubles = [lambda handler: handler.send(503, "busy")] * 5
    with pytest.raises(UnsupportedError, match="answered 503: busy"):
        complete(server)
    assert server.posts == 3
    assert complete(server)[0]["choices"]


@pytest.mark.parametrize(
    ("trouble", "cause"),
    [
        (lambda h: time.sleep(0.7), "timed out"),
        (lambda h: h.send(200, "<html>"), "answered <html>"),
        (lambda h: h.send(307, "", Location="/elsewhere"), "answered 307"),
        (lambda h: h.send(401, {"error": h.headers["Authorization"]}), "Bearer <key>"),
    ],
)
def test_trouble_is_named(server, trouble, cause):
    server.troubles = [trouble] * 3
    with pytest.raises(UnsupportedError, match=cause):
        complete(server)


def test_a_stream_that_breaks_off_is_no_reply(server):
    server.troubles = [lambda handler: handler.send(200, 'data: {"choices": []}\n\n')]
    with pytest.raises(UnsupportedError, match="broke off"):
        complete(server, stream=True)


def test_the_key_reaches_no_file(server, checked):
    server.troubles = [lambda h: h.send(500, f"bad {h.headers['Authorization']}")] * 99
    done = checked("run", server.url)
    assert (done.returncode, done.verdicts) == (3, {"decoding": "not-run"})
    assert "bad Bearer <key>" in done.stdout
    written = [path.read_text() for path in done.out.rglob("*") if path.is_file()]
    assert not any(KEY in text for text in (done.stdout, done.stderr, *written))


@pytest.mark.parametrize(
    "given",
    [
        ("http://me:hunter2@127.0.0.1:9",),
        ("ftp://hunter2",),
        ("http://127.0.0.1:9", "--engine-arg", "key=hunter2"),
        ("http://127.0.0.1:9", "--engine-arg", "lossy=hunter2"),
    ],
)
def test_a_url_with_a_secret_is_refused_and_not_repeated(mtpcheck, given):
    done = mtpcheck("run", *given)
    assert done.returncode == 2
    assert "hunter2" not in done.stderr


def test_a_server_with_no_extensions_is_read_through_the_tokenizer(server, checked, tiny_model):
    server.owner = "someone"
    done = checked("compare", server.url, "reference", "--model", tiny_model, "--profile", "quick")
    assert done.returncode == 0, done.stdout
    assert "no token ids" in checked("run", server.url).run.checks[0].reason


def test_draft_logprobs_of_another_request_and_a_stream_that_loses_tokens_fail(server, checked):
    server.draft_logprobs, sent = True, []
    sound = checked("run", server.url, "--profile", "quick")
    assert sound.verdicts == {"decoding": "pass"}
    assert "draft_logprobs=1" in sound.run.checks[0].mixes.values
    server.shift = lambda own: own and (sent.append(own) or sent[-3:][0])
    found = checked("run", server.url, "--profile", "quick").run.findings
    assert {(f.rule, f.subject.split()[0]) for f in found} == {("wrong-logprob", "draft_logprobs")}
    server.draft_logprobs = False
    server.events = 1
    assert checked("run", server.url, "--profile", "quick").verdicts == {"decoding": "fail"}


@pytest.mark.parametrize(
    ("said", "found"), [((), "warning lossy"), (("lossy=false",), "error biased")]
)
def test_lossy_sampling_is_reported_with_its_size(server, checked, tiny_model, said, found):
    server.bend = lambda params: params | {"top_k": params["top_k"] or 2}
    options = [word for one in said for word in ("--left-arg", one)]
    done = checked(
        "compare", server.url, "reference", "--model", tiny_model, "--profile", "quick", *options
    )
    (finding,) = done.run.findings
    assert f"{finding.severity} {finding.rule}" == found
    assert "total variation is about 0." in finding.message
