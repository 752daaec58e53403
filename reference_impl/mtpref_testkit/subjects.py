"""A model under test: engines for it, and its oracle."""

from dataclasses import dataclass
from pathlib import Path

from mtpref import LLM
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

    def engine(self, **settings):
        return LLM(self.folder, **settings)

    def oracle(self, num_mtp_layers=1, mask_first_embedding=True):
        return Oracle(self.config, self.source, num_mtp_layers, mask_first_embedding)


def all_subjects(folder):
    """The built-in model three times, for its three KV groups, and then each family."""
    families = [Subject.write(folder / name, name, mtp_layers=2) for name in TINY_FAMILIES]
    return [Subject.builtin()] * 3 + families
