"""A model under test: engines for it, and its oracle."""

import random
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from types import SimpleNamespace

from mtpref import LLM, SamplingParams
from mtpref._oracle import Oracle
from mtpref.models._builtin import BUILTIN_CONFIG, builtin_weights
from mtpref.models._checkpoint import Checkpoint
from mtpref.models._tiny import TINY_FAMILIES, tiny_config, write_checkpoint


@dataclass
class Subject:
    folder: Path | None
    config: object
    source: object

    @classmethod
    def builtin(cls):
        return cls(None, BUILTIN_CONFIG, builtin_weights())

    @classmethod
    def load(cls, folder):
        checkpoint = Checkpoint(folder)
        return cls(folder, checkpoint.config, checkpoint)

    @classmethod
    def write(cls, folder, family, overrides=None, **sizes):
        write_checkpoint(folder, tiny_config(family, **sizes) | (overrides or {}))
        return cls.load(folder)

    @cached_property
    def _in_float64(self):
        """The oracle asks for a weight at each use, so each is read and converted only once."""
        get = cache(lambda name, shape: self.source.get(name, shape).double())
        return SimpleNamespace(has=cache(self.source.has), get=get)

    def engine(self, **settings):
        return LLM(self.folder, **settings)

    def oracle(self, num_mtp_layers=1, mask_first_embedding=True):
        return Oracle(self.config, self._in_float64, num_mtp_layers, mask_first_embedding)


def all_subjects(folder):
    """The built-in model three times, for its three KV groups, and then each family."""
    normed = {"use_qk_norm": True}  # Only GLM has this switch.
    families = [Subject.write(folder / name, name, normed, mtp_layers=2) for name in TINY_FAMILIES]
    return [Subject.builtin()] * 3 + families


def acceptance_rate(llm):
    rng = random.Random(0)
    prompts = [rng.choices(range(128), k=rng.randint(1, 24)) for _ in range(32)]
    outputs = llm.generate(prompts, SamplingParams(temperature=0, max_tokens=32, ignore_eos=True))
    return sum(o.num_accepted for o in outputs) / sum(o.num_drafted for o in outputs)
