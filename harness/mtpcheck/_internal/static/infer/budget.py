"""Limits how deep inference looks, and discards the answers that a limit cut short."""

from collections.abc import Callable
from typing import Any, Final, Literal

from mtpcheck._internal.static.infer.values import UNTYPED, Values

# How many function bodies deep a result is followed, and through how many callers an argument.
# Without limits, nearly every function of a large library would lead to every other.
_MAX_DEPTH: Final = {"bodies": 7, "callers": 3}
# Once this many truncated answers have been discarded, later ones are kept, so that such a library
# is not inferred again and again.
_MAX_DISCARDED: Final = 20_000


class Budget:
    """Tracks the depth of the current query.

    An intermediate answer that hit a limit is only cached until the outermost query is done.
    Otherwise the same question, asked directly later, would get the poorer answer, and a finding
    would depend on which files had been checked before.
    """

    def __init__(self) -> None:
        self.limit_hit = False
        self._provisional: list[tuple[dict[Any, Any], object]] = []  # a cache, and a key in it
        self._discarded = 0
        self._depth = dict.fromkeys(_MAX_DEPTH, 0)

    def descend(self, into: Literal["bodies", "callers"], compute: Callable[[], Values]) -> Values:
        """Run `compute` one level deeper, or give up if the limit has been reached."""
        depth = self._depth
        if depth[into] >= _MAX_DEPTH[into]:
            self.limit_hit = True
            return UNTYPED
        depth[into] += 1
        try:
            return compute()
        finally:
            depth[into] -= 1
            if self.limit_hit and not any(depth.values()):
                self._discard_provisional()

    def store(self, cache: dict[Any, Any], key: object, answer: object) -> None:
        """Cache an answer, provisionally if a limit has been hit."""
        cache[key] = answer
        if self.limit_hit:
            self._provisional.append((cache, key))

    def _discard_provisional(self) -> None:
        self._discarded += len(self._provisional)
        if self._discarded < _MAX_DISCARDED:
            for cache, key in self._provisional:
                cache.pop(key, None)
        self._provisional.clear()
        self.limit_hit = False
