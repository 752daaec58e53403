"""The limits on how far inference looks, and the answers that were cut short by them."""

from collections.abc import Callable
from typing import Any, Final

from mtpcheck._internal.static.infer.values import UNTYPED, Values

# In a large library nearly every function leads to every other.
_MOST: Final = {"bodies": 7, "callers": 3}
_MOST_DROPPED: Final = 20_000  # past that, such a library would be inferred over and over


class Allowance:
    """An answer that met a limit on the way to another is dropped once that other is known.

    Otherwise the same question, asked later for its own sake, would get the poorer answer, and
    a finding would depend on which files had been checked before.
    """

    def __init__(self) -> None:
        self.is_cut = False
        self.provisional: list[tuple[dict[Any, Any], object]] = []  # a table of answers, a key
        self._dropped = 0
        self._used = dict.fromkeys(_MOST, 0)

    def descend(self, into: str, read: Callable[[], Values]) -> Values:
        used = self._used
        if used[into] >= _MOST[into]:
            self.is_cut = True
            return UNTYPED
        used[into] += 1
        try:
            return read()
        finally:
            used[into] -= 1
            if self.is_cut and not any(used.values()):
                self._dropped += len(self.provisional)
                for table, key in self.provisional if self._dropped < _MOST_DROPPED else ():
                    table.pop(key, None)
                self.provisional.clear()
                self.is_cut = False

    def keep(self, table: dict[Any, Any], key: object, answer: object) -> None:
        table[key] = answer
        if self.is_cut:
            self.provisional.append((table, key))
