"""Failing scenarios in a Hypothesis database, so that the next run tries them first.

Hypothesis stores only what it drew and saw fail. Here a witness may be planned or shrunk, so the
scenario itself is stored.
"""

import json
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from hypothesis.database import ExampleDatabase

from mtpcheck.laws._registry import LAWS, Scenario
from mtpcheck.laws._search import Search
from mtpcheck.results._records import from_json


class Memory:
    """That of one law. `about` is all that decides which scenarios fit the engine."""

    def __init__(self, database: ExampleDatabase | None, law: str, about: object) -> None:
        self._database, self._kind = database, LAWS[law].scenario
        self._key = json.dumps(["mtpcheck", law, about], sort_keys=True).encode()

    def recall(self) -> list[Scenario]:
        return [scenario for _, scenario in self._stored() if scenario]

    def update(self, search: Search) -> None:
        """Keep the witnesses. What was stored stays only if this search did not get to it."""
        if self._database is None:
            return
        witnesses = {_encoded(witness.scenario) for witness in search.witnesses}
        for value, scenario in self._stored():
            if value not in witnesses and (scenario is None or scenario in search.judgements):
                self._database.delete(self._key, value)
        for value in witnesses:
            self._database.save(self._key, value)

    def _stored(self) -> Iterable[tuple[bytes, Scenario | None]]:
        for value in sorted(self._database.fetch(self._key)) if self._database else ():
            try:
                yield value, from_json(self._kind, json.loads(value))
            except ValueError:  # damaged, or from a release with other scenarios
                yield value, None


def _encoded(scenario: Any) -> bytes:
    return json.dumps(asdict(scenario)).encode()
