"""Writes the replay file of a failure that a night has met outside a law's search."""

from dataclasses import asdict, replace
from typing import Any

from mtpcheck._internal.install.engines import Engine
from mtpcheck._internal.results.replay import Origin, Replay, dump_replay
from mtpcheck._internal.search.witnesses import Witness


def replay_text(witness: Witness, engine: Engine) -> str:
    scenario: Any = witness.scenario
    finding = replace(witness.finding, picture=None, steps=tuple(scenario.steps()))
    return dump_replay(Replay(finding, asdict(scenario), engine.choice, Origin(engine.spec.name)))
