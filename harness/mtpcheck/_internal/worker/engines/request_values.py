"""Settings for a made-up request, such that no two requests have one in common."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Values:
    number: int  # below 12, which keeps tokens and blocks within a tiny engine

    @property
    def token(self) -> int:
        return 10 + 9 * self.number

    @property
    def prompt(self) -> list[int]:
        """Lengths differ too, and neither rise nor fall with the order of arrival."""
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
        return (self.number + 2) / 16

    @property
    def count(self) -> int:
        return self.number + 2

    @property
    def seed(self) -> int:
        return 1000 + self.number

    @property
    def max_tokens(self) -> int:
        return 30 + self.number
