"""Gives each request of the `batch` law its own value for every setting.

No two requests share a value, so a value that turns up in the wrong row names its owner.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Values:
    """The values of the request with this number."""

    #: It is below 12, so that all tokens and blocks fit in a tiny engine.
    number: int

    @property
    def token(self) -> int:
        """The first of the nine token ids that only this request uses."""
        return 10 + 9 * self.number

    @property
    def prompt(self) -> list[int]:
        """Prompts also differ in length, and are not sorted by length in order of arrival."""
        return [self.token + i % 5 for i in range(4 + 5 * self.number % 12)]

    @property
    def output(self) -> list[int]:
        return [self.token + 5, self.token + 6]

    @property
    def drafts(self) -> list[int]:
        return [self.token + 7, self.token + 8]

    @property
    def blocks(self) -> list[int]:
        return [1 + 3 * self.number + i for i in range(2 + self.number % 2)]

    @property
    def fraction(self) -> float:
        """A value between 0 and 1, for settings such as `top_p`."""
        return (self.number + 2) / 16

    @property
    def count(self) -> int:
        """A small positive integer, for settings such as `top_k`."""
        return self.number + 2

    @property
    def seed(self) -> int:
        return 1000 + self.number

    @property
    def max_tokens(self) -> int:
        return 30 + self.number
