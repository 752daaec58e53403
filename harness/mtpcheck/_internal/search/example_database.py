"""Stores a law's failing scenarios between runs, so that the next run plays them first.

They are kept in a Hypothesis example database. Hypothesis itself stores only what it has drawn and
seen fail. Here a witness may be planned or shrunk, so the scenario itself is stored, as JSON.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

from hypothesis.database import ExampleDatabase

from mtpcheck._internal.results.records import from_json
from mtpcheck._internal.scenarios.capabilities import Capabilities
from mtpcheck._internal.scenarios.protocols import SCENARIO_TYPES, FeatureScenario
from mtpcheck._internal.search.search import Search
from mtpcheck._internal.search.witnesses import Key, NamedBug

#: The only unsupported features that a key names, as release 0.1.0 knew no others. The list is
#: fixed, so that a new setting or a new limit of an adapter changes no key.
_FEATURES_IN_KEYS = frozenset({
    "drafts", "mtp_layers", "async_scheduling", "graph_padding", "chunk", "prefix_cache",
    "preemption", "reorder", "block_size", "max_len", "max_seqs", "poison",
    "temperature", "top_k", "top_p", "min_p", "repetition_penalty", "presence_penalty",
    "frequency_penalty", "logit_bias", "seed", "min_tokens", "ignore_eos", "stop_token_ids",
    "stop_sequences", "logprobs", "draft_logprobs",
    "chunked_prefill", "arrival", "abort_after", "accept", "stop",
    "graph capture", "piecewise graphs", "tensor parallelism",
})  # fmt: skip
#: Release 0.1.0 had one of these in the key of vLLM's and FastDeploy's entries for `decoding`.
_RELEASED_REFERENCE_SETTINGS = (
    {"feed_normed_state": False},
    {"feed_normed_state": True},
    {"mask_first_embedding": False},
)
#: On a CPU, release 0.1.0 listed this kernel last among what FastDeploy lacks.
_RELEASED_STAND_IN = "verify_draft_tokens"


class ExampleStore:
    """The stored scenarios of one law, for engines of one name and with the same capabilities."""

    def __init__(
        self, database: ExampleDatabase | None, law: str, engine: str, capabilities: Capabilities
    ) -> None:
        self._database, self._scenario_type = database, SCENARIO_TYPES[law]
        in_key = _capabilities_in_key(law, capabilities)

        def key_with(values: dict[str, Any]) -> bytes:
            return json.dumps(["mtpcheck", law, [engine, values]], sort_keys=True).encode()

        self._key = key_with(in_key)
        if database:
            for old_key in map(key_with, _released_forms(in_key)):
                for value in list(database.fetch(old_key)):
                    database.move(old_key, self._key, value)

    def recall(self, search: Search) -> None:
        """Have the search play every stored scenario."""
        stored = [bug for _, bug in self._entries() if bug]
        search.recall([b for b in stored if b.symptoms and isinstance(b.scenario, FeatureScenario)])
        search.play(bug.scenario for bug in stored)

    def update(self, search: Search) -> None:
        """Store the search's witnesses, and delete the entries that they replace.

        An entry stays if the search did not play it. A named bug also stays if its scenario now
        fails in another way, because that failure may mask it.
        """
        if self._database is None:
            return
        named = search.named_bugs
        unnamed = {witness.scenario for witness in search.witnesses} - {b.scenario for b in named}
        values = set(map(_encode, [*named, *(NamedBug(scenario, ()) for scenario in unnamed)]))
        for value, bug in self._entries():
            judgement = bug and search.judgements.get(bug.scenario)
            stays = bug and (not judgement or (bug.symptoms and judgement.findings))
            if value not in values and not stays:
                self._database.delete(self._key, value)
        for value in values:
            self._database.save(self._key, value)

    def _entries(self) -> Iterator[tuple[bytes, NamedBug | None]]:
        for value in sorted(self._database.fetch(self._key)) if self._database else ():
            try:
                data = json.loads(value)
                scenario = from_json(self._scenario_type, data)
                pairs = from_json(list[list[str]], data.get("symptoms", []))
                yield value, NamedBug(scenario, tuple(Key(rule, field) for rule, field in pairs))
            except ValueError:  # It is damaged, or from a release with other scenarios.
                yield value, None


def _encode(bug: NamedBug) -> bytes:
    symptoms = {"symptoms": bug.symptoms} if bug.symptoms else {}
    return json.dumps(asdict(bug.scenario) | symptoms).encode()


def _capabilities_in_key(law: str, capabilities: Capabilities) -> dict[str, Any]:
    """Return the capabilities that decide which scenarios fit an engine.

    These names are part of format version 1. With any other key, users' entries would be lost.
    """
    if law == "batch":
        batch = capabilities.batch
        peers = batch.variants if batch.variants_are_peers else ()
        return {"recovery": batch.has_recovery, "variants": batch.variants, "peers": peers}
    if law == "metadata":
        metadata = capabilities.metadata
        return {
            "kinds": metadata.kinds,
            "most_groups": metadata.max_groups,
            "variants": metadata.variants,
        }
    if law == "sampling":
        sampling = capabilities.sampling
        return {
            "lacks": _features_in_key(sampling.unsupported),
            "variants": sampling.variants,
            "effort": sampling.effort,
        }
    decoding = capabilities.decoding
    return {
        "features": decoding.features,
        "pinned": decoding.pinned,
        "lacks": _features_in_key(decoding.unsupported),
        "excludes": [],
        "block_size": decoding.block_size,
        "effort": decoding.effort,
        "lossy": decoding.lossy,
        "stops_early": decoding.cannot_ignore_eos,
        "reference_settings": {},
        "vocab_size": decoding.vocab_size,
        "eos": decoding.eos_token_ids,
        "mtp_layers": decoding.mtp_layers,
        "tolerance": decoding.tolerance,
        "seeded": decoding.seed_fixes_tokens,
    }


def _features_in_key(unsupported: Iterable[str]) -> list[str]:
    return [name for name in unsupported if name in _FEATURES_IN_KEYS]


def _released_forms(in_key: dict[str, Any]) -> list[dict[str, Any]]:
    """List the other forms in which release 0.1.0 may have put these capabilities into a key."""
    forms = [in_key]
    if "lacks" in in_key:
        forms.append(in_key | {"lacks": [*in_key["lacks"], _RELEASED_STAND_IN]})
    if "reference_settings" in in_key:
        forms += [
            form | {"reference_settings": settings}
            for form in forms
            for settings in _RELEASED_REFERENCE_SETTINGS
        ]
    return forms[1:]
