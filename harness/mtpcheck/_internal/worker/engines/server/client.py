"""HTTP to one server: time-outs, bounded retries, and a key that no message repeats."""

import json
import os
import time
from typing import Any

import urllib3

from mtpcheck._internal.worker.engines.protocol import UnsupportedError

_BUSY = (408, 429, 502, 503, 504)
_MOST_BYTES = 64 << 20


class Client:
    """It follows no redirect and uses no proxy, so the key goes to the named host alone."""

    def __init__(
        self, url: str, timeout: float, retries: int, connections: int, variable: str
    ) -> None:
        self._url, self._timeout, self._variable = url, timeout, variable
        self._key = os.environ.get(variable, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise UnsupportedError(f"{self._variable} has a character that no header can hold")
        retry = urllib3.Retry(
            retries,
            allowed_methods=None,
            status_forcelist=_BUSY,
            backoff_factor=0.25,
            backoff_max=4,
            raise_on_status=False,
            respect_retry_after_header=False,
        )
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        self._pool = urllib3.PoolManager(
            headers=headers, timeout=timeout, retries=retry, maxsize=connections
        )

    def get(self, path: str) -> Any:
        return self._parsed(self._exchange("GET", self._url + path), path)

    def metrics(self) -> str:
        """Prometheus text, or nothing where the server shows none."""
        try:
            return self._exchange("GET", self._url.removesuffix("/v1") + "/metrics")
        except UnsupportedError:
            return ""

    def complete(self, body: dict[str, Any]) -> list[Any]:
        """The reply in pieces: one for each event of a stream, or else one."""
        text = self._exchange("POST", f"{self._url}/completions", body)
        if not body.get("stream"):
            return [self._parsed(text, "/completions")]
        events = [line[5:].strip() for line in text.split("\n") if line.startswith("data:")]
        if "[DONE]" not in events:
            raise UnsupportedError(f"the server's stream broke off: {self.quoted(text)}")
        return [self._parsed(e, "/completions") for e in events[: events.index("[DONE]")]]

    def _exchange(self, method: str, url: str, body: dict[str, Any] | None = None) -> str:
        try:
            reply = self._pool.request(
                method, url, json=body, redirect=False, preload_content=False
            )
            data, deadline = bytearray(), time.monotonic() + self._timeout
            while piece := reply.read1(1 << 16):
                data += piece
                if time.monotonic() > deadline or len(data) > _MOST_BYTES:
                    reply.close()
                    raise UnsupportedError(f"the reply from {url} did not end in time")
            reply.release_conn()
        except (urllib3.exceptions.HTTPError, OSError) as error:
            cause = self.quoted(str(getattr(error, "reason", None) or error))
            raise UnsupportedError(f"no answer from {url}: {cause}") from None
        text = data.decode(errors="replace")
        if reply.status == 200:
            return text
        problem = f"{url} answered {reply.status}: {self.quoted(text)}"
        if reply.status in (401, 403):
            problem += f". Put its key in {self._variable}"
        raise UnsupportedError(problem)

    def _parsed(self, text: str, path: str) -> Any:
        try:
            value = json.loads(text)
        except (ValueError, RecursionError):
            value = None
        if not isinstance(value, dict) or value.get("error"):
            raise UnsupportedError(f"{self._url}{path} answered {self.quoted(text)}")
        return value

    def quoted(self, text: str) -> str:
        """A server's words, fit for a message."""
        escaped = json.dumps(self._key)[1:-1]
        for form in (self._key, escaped, escaped.replace("/", "\\/")) if self._key else ():
            text = text.replace(form, "<key>")
        return " ".join(text.split())[:300]
