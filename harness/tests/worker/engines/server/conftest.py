"""A small OpenAI-compatible server on loopback, around the reference engine.

`harness/tests/engines/test_servers.py` runs the same client against vLLM's and FastDeploy's own.
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from mtpref import LLM, SamplingParams

KEY = "sk-test/Zq7Xw9Jk2V"
END_TOKEN = 2  # of the tiny checkpoint
SAMPLING_FIELDS = (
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
        if server.faulty_replies:
            return server.faulty_replies.pop(0)(self)
        params = {name: body[name] for name in SAMPLING_FIELDS if name in body}
        params["logit_bias"] = {int(t): bias for t, bias in body.get("logit_bias", {}).items()}
        if server.draft_logprobs and body.get("include_draft_logprobs"):
            params["draft_logprobs"] = body["logprobs"]
        appends_end_token = server.owner == "FastDeploy"  # It counts towards the limit.
        params["max_tokens"] -= appends_end_token
        with server.lock:
            (output,) = server.llm.generate(
                [body["prompt"]], SamplingParams(**server.edit_params(params))
            )
        if appends_end_token and output.token_ids[-1] != END_TOKEN:
            output.token_ids.append(END_TOKEN)
            output.logprobs.extend(output.logprobs[-1:])
        choices = [self.choice(output, slice(None))]
        if not body["stream"]:
            return self.send(200, {"choices": choices})
        choices = [self.choice(output, slice(0, 2)), self.choice(output, slice(2, None))]
        events = [json.dumps({"choices": [choice]}) for choice in choices][
            : server.events_per_stream
        ]
        return self.send(200, "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"]))

    def choice(self, output, part):
        choice = {"text": "x", "finish_reason": output.finish_reason}
        choice["logprobs"] = as_text(output.logprobs[part])
        choice["draft_logprobs"] = as_text(
            self.server.edit_draft_logprobs(output.draft_logprobs)[part]
        )
        if self.server.owner == "FastDeploy":
            choice["completion_token_ids"] = output.token_ids[part]
            rejected = output.num_drafted - output.num_accepted
            steps = max(len(output.token_ids) - output.num_accepted, 1)
            choice["speculate_metrics"] = {
                "accepted_tokens": steps + output.num_accepted,
                "rejected_tokens": rejected,
                "accepted_tokens_per_head": [steps, output.num_accepted],
            }
        return choice

    def send(self, status, content, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write((content if isinstance(content, str) else json.dumps(content)).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tiny_model, monkeypatch):
    """A running server. A test changes its behaviour through the attributes that are set here."""
    monkeypatch.setenv("MTPCHECK_API_KEY", KEY)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.llm, server.lock = LLM(tiny_model), threading.Lock()
        server.key, server.posts = KEY, 0
        server.owner = "FastDeploy"
        server.faulty_replies = []  # Each is a function that answers one POST.
        server.events_per_stream = 2
        server.draft_logprobs = False
        server.edit_params = lambda params: params
        server.edit_draft_logprobs = lambda entries: entries
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
