"""Stands in for Arctic Inference's suffix tree, which is compiled, under FastDeploy's proposer."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

STAND_IN = "for suffix decoding, Arctic Inference's tree: a search of the request's own tokens"


@dataclass(frozen=True)
class _Draft:
    token_ids: list[int]


class SuffixCache:
    """Has the interface of `SuffixDecodingCache`, and keeps nothing of a request that has ended."""

    cached_requests: frozenset[str] = frozenset()

    def __init__(self, **limits: Any) -> None:
        #: The prompt and the output that the proposer has given for each request.
        self.active_requests: dict[str, list[int]] = {}

    def start_request(self, request: str, prompt: Iterable[int]) -> None:
        self.active_requests[request] = list(map(int, prompt))

    def stop_request(self, request: str) -> None:
        del self.active_requests[request]

    def add_active_response(self, request: str, tokens: Iterable[int]) -> None:
        self.active_requests[request] += map(int, tokens)

    def speculate(
        self, request: str, context: Iterable[int], max_spec_tokens: int, **limits: Any
    ) -> _Draft:
        """Return what first followed the longest end of `context` that the request's text has."""
        text, pattern = self.active_requests[request], list(map(int, context))
        ends, length = list(range(1, len(text))), 0
        while length < len(pattern):
            wanted = pattern[-1 - length]
            longer = [end for end in ends if end > length and text[end - 1 - length] == wanted]
            if not longer:
                break
            ends, length = longer, length + 1
        return _Draft(text[ends[0] : ends[0] + int(max_spec_tokens)] if length else [])
