"""Failing scenarios in a Hypothesis database, so that the next run tries them first.

Hypothesis stores only what it drew and saw fail. Here a witness may be planned or shrunk, so the
scenario itself is stored. That of a symptom has the symptoms that it stood for too.
"""

import json
from collections.abc import Iterable
from dataclasses import asdict

from hypothesis.database import ExampleDatabase

from mtpcheck._internal.results.records import from_json
from mtpcheck._internal.search.laws import LAWS, Featured
from mtpcheck._internal.search.search import Named, Search


class Memory:
    """That of one law. `about` is all that decides which scenarios fit the engine."""

    def __init__(self, database: ExampleDatabase | None, law: str, about: object) -> None:
        self._database, self._kind = database, LAWS[law].scenario
        self._key = json.dumps(["mtpcheck", law, about], sort_keys=True).encode()

    def recall(self, search: Search) -> None:
        stored = [old for _, old in self._stored() if old]
        search.keep(old for old in stored if old.symptoms and isinstance(old.scenario, Featured))
        search.play(old.scenario for old in stored)

    def update(self, search: Search) -> None:
        """Keep the witnesses. What was stored stays if this search did not get to it.

        So does a name whose scenario fails in another way: its bug may be behind that failure.
        """
        if self._database is None:
            return
        named = search.named
        rest = {witness.scenario for witness in search.witnesses} - {n.scenario for n in named}
        values = set(map(_encoded, [*named, *(Named(scenario, ()) for scenario in rest)]))
        for value, old in self._stored():
            judged = old and search.judgements.get(old.scenario)
            stays = old and (not judged or (old.symptoms and judged.findings))
            if value not in values and not stays:
                self._database.delete(self._key, value)
        for value in values:
            self._database.save(self._key, value)

    def _stored(self) -> Iterable[tuple[bytes, Named | None]]:
        for value in sorted(self._database.fetch(self._key)) if self._database else ():
            try:
                data = json.loads(value)
                scenario = from_json(self._kind, data)
                pairs = from_json(list[list[str]], data.get("symptoms", []))
                yield value, Named(scenario, tuple((rule, field) for rule, field in pairs))
            except ValueError:  # damaged, or from a release with other scenarios
                yield value, None


def _encoded(named: Named) -> bytes:
    more = {"symptoms": named.symptoms} if named.symptoms else {}
    return json.dumps(asdict(named.scenario) | more).encode()
