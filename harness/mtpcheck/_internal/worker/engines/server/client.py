"""An HTTP client for one server, with time-outs and bounded retries. It never shows its API key."""

import json
import os
import re
import time
from typing import Any

import urllib3

from mtpcheck._internal.worker.engines.protocol import UnsupportedError
from mtpcheck._internal.worker.engines.server.redaction import redact

_RETRIED_STATUSES = (408, 429, 502, 503, 504)
_MAX_REPLY_BYTES = 64 << 20
_MAX_SCANNED_CHARACTERS = 10_000
_MAX_QUOTED_CHARACTERS = 300
#: The longest wait for one `Retry-After`. The default number of retries fits a scenario's time.
_MAX_RETRY_AFTER_SECONDS = 10.0
#: A socket refuses a time-out that is infinite, or far longer than this.
_MAX_TIMEOUT_SECONDS = 1e6


class _BoundedRetry(urllib3.Retry):
    #: Only these are retried at all. By default, 413 with a `Retry-After` would be too.
    RETRY_AFTER_STATUS_CODES = frozenset(_RETRIED_STATUSES)

    def parse_retry_after(self, retry_after: str) -> float:
        try:
            return min(super().parse_retry_after(retry_after), _MAX_RETRY_AFTER_SECONDS)
        except (urllib3.exceptions.InvalidHeader, OverflowError, ValueError):
            return 0  # The usual back-off then applies.


class Client:
    """Sends requests to one server. Every failure is an UnsupportedError.

    The client follows no redirect and uses no proxy, so the key goes only to the named host.
    """

    def __init__(
        self, url: str, timeout: float, retries: int, connections: int, key_variable: str
    ) -> None:
        timeout = min(timeout, _MAX_TIMEOUT_SECONDS)
        self._url, self._timeout, self._key_variable = url, timeout, key_variable
        self._key = os.environ.get(key_variable, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise UnsupportedError(f"{self._key_variable} has a character that no header can hold")
        retry = _BoundedRetry(
            retries,
            allowed_methods=None,
            status_forcelist=_RETRIED_STATUSES,
            backoff_factor=0.25,
            backoff_max=4,
            raise_on_status=False,
        )
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        self._pool = urllib3.PoolManager(
            headers=headers, timeout=timeout, retries=retry, maxsize=connections
        )

    def get(self, path: str) -> Any:
        return self._parse(self._exchange("GET", self._url + path), path)

    def metrics(self) -> str:
        """Fetch the server's Prometheus text, or return "" if it has none."""
        try:
            return self._exchange("GET", self._url.removesuffix("/v1") + "/metrics")
        except UnsupportedError:
            return ""

    def complete(self, body: dict[str, Any]) -> list[Any]:
        """Request a completion, and return its chunks. Without streaming, there is one chunk."""
        text = self._exchange("POST", f"{self._url}/completions", body)
        if not body.get("stream"):
            return [self._parse(text, "/completions")]
        events = [line[5:].strip() for line in text.split("\n") if line.startswith("data:")]
        if "[DONE]" not in events:
            raise UnsupportedError(f"the server's stream broke off: {self.quote(text)}")
        return [self._parse(event, "/completions") for event in events[: events.index("[DONE]")]]

    def _exchange(self, method: str, url: str, body: dict[str, Any] | None = None) -> str:
        try:
            reply = self._pool.request(
                method, url, json=body, redirect=False, preload_content=False
            )
            data, deadline = bytearray(), time.monotonic() + self._timeout
            while block := reply.read1(1 << 16):
                data += block
                if len(data) > _MAX_REPLY_BYTES:
                    reply.close()
                    limit = f"{_MAX_REPLY_BYTES >> 20} MiB"
                    raise UnsupportedError(f"the reply from {url} is larger than {limit}")
                if time.monotonic() > deadline:
                    reply.close()
                    raise UnsupportedError(f"the reply from {url} did not end in time")
            reply.release_conn()
        except (urllib3.exceptions.HTTPError, OSError) as error:
            cause = self.quote(str(getattr(error, "reason", None) or error))
            raise UnsupportedError(f"no answer from {url}: {cause}") from None
        text = data.decode(errors="replace")
        if reply.status == 200:
            return text
        problem = f"{url} answered {reply.status}: {self.quote(text)}"
        if reply.status in (401, 403):
            problem += f". Put its key in {self._key_variable}"
        raise UnsupportedError(problem)

    def _parse(self, text: str, path: str) -> Any:
        try:
            value = json.loads(text)
        except (ValueError, RecursionError):
            value = None
        if not isinstance(value, dict) or value.get("error"):
            raise UnsupportedError(f"{self._url}{path} answered {self.quote(text)}")
        return value

    def quote(self, text: str) -> str:
        """Make a server's text safe for a message: one short line, with the API key masked.

        No text of the server's may leave its adapter in any other way.
        """
        line = "".join(filter(str.isprintable, re.sub(r"\s", " ", text[:_MAX_SCANNED_CHARACTERS])))
        return " ".join(redact(line, self._key).split())[:_MAX_QUOTED_CHARACTERS]
