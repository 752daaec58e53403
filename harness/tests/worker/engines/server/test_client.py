"""The client reports a server's failures, and keeps its API key out of every message."""

import json
import math
import threading
from urllib.parse import quote

import pytest

from mtpcheck._internal.worker.engines.protocol import UnsupportedError
from mtpcheck._internal.worker.engines.server.client import Client


def complete(server, timeout=60, **body):
    client = Client(
        f"{server.url}/v1", timeout, retries=2, connections=1, key_variable="MTPCHECK_API_KEY"
    )
    return client.complete({"prompt": [5], "max_tokens": 2, "stream": False, **body})


def test_a_busy_server_is_retried_a_limited_number_of_times(server):
    server.faulty_replies = [lambda handler: handler.send(503, "busy")] * 5
    with pytest.raises(UnsupportedError, match="answered 503: busy"):
        complete(server)
    assert server.posts == 3
    assert complete(server)[0]["choices"]


@pytest.mark.parametrize(
    ("header", "waits"),
    [("3", [3]), ("86400", [10]), ("Fri, 31 Dec 2100 23:59:59 GMT", [10]), ("soon", [])],
)
def test_retry_after_is_obeyed_up_to_a_bound(server, monkeypatch, header, waits):
    slept = []
    monkeypatch.setattr("urllib3.util.retry.time.sleep", slept.append)
    server.faulty_replies = [lambda handler: handler.send(429, "", **{"Retry-After": header})]
    assert complete(server)[0]["choices"]
    assert slept == waits


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (lambda handler: handler.send(200, "<html>"), "answered <html>"),
        (lambda handler: handler.send(307, "", Location="/elsewhere"), "answered 307"),
        (
            lambda handler: handler.send(401, {"error": handler.headers["Authorization"]}),
            "Bearer <key>",
        ),
    ],
)
def test_a_failed_request_is_reported_with_its_cause(server, reply, cause):
    server.faulty_replies = [reply] * 3
    with pytest.raises(UnsupportedError, match=cause):
        complete(server)


def test_a_server_that_never_answers_times_out(server):
    given_up = threading.Event()
    server.faulty_replies = [lambda handler: given_up.wait()] * 3
    try:
        with pytest.raises(UnsupportedError, match="timed out"):
            complete(server, timeout=0.1)
    finally:
        given_up.set()


def test_a_stream_that_breaks_off_is_refused(server):
    server.faulty_replies = [lambda handler: handler.send(200, 'data: {"choices": []}\n\n')]
    with pytest.raises(UnsupportedError, match="broke off"):
        complete(server, stream=True)


def test_the_key_appears_in_no_output_or_file(server, checked):
    def echo(handler):
        header = handler.headers["Authorization"]
        escaped = json.dumps(json.dumps(header).replace("/", "\\/"))
        handler.send(500, f"bad {header} {quote(header, safe='')} {escaped} {header[:-3]}...")

    server.faulty_replies = [echo] * 99
    done = checked("run", server.url)
    assert (done.returncode, done.verdicts) == (3, {"decoding": "not-run"})
    assert "bad Bearer <key>" in done.stdout
    written = [path.read_text() for path in done.out.rglob("*") if path.is_file()]
    for piece in (server.key[:7], server.key[-10:-3]):
        assert not any(piece in text for text in (done.stdout, done.stderr, *written))


def test_an_infinite_time_out_is_accepted(server):
    client = Client(f"{server.url}/v1", math.inf, 0, 1, key_variable="MTPCHECK_API_KEY")
    assert client.get("/models")["data"]


def test_a_reply_that_is_too_large_is_named_as_that(server, monkeypatch):
    monkeypatch.setattr("mtpcheck._internal.worker.engines.server.client._MAX_REPLY_BYTES", 1 << 20)
    server.faulty_replies = [lambda handler: handler.send(200, "x" * ((1 << 20) + 1))]
    with pytest.raises(UnsupportedError, match="larger than 1 MiB"):
        complete(server)
