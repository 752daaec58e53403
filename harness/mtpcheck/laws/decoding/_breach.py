"""The first thing that went wrong in a scenario. What follows from it is no second bug."""

from mtpcheck.laws._arrays import show
from mtpcheck.results._model import Finding, Note


class BreachError(Exception):
    def __init__(self, rule: str, field: str, message: str, expected: object, got: object) -> None:
        super().__init__(message)
        notes = (Note("expected", show(expected)), Note("got", show(got)))
        self.finding = Finding("decoding", rule, "error", message, subject=field, notes=notes)
