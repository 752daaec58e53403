"""Imports the reference engine, `mtpref`, and makes its drivers."""

from functools import cached_property

from mtpcheck import __version__
from mtpcheck._internal.worker.engines.generation import DecodingDriver
from mtpcheck._internal.worker.engines.protocol import Backend, BatchDriver, MetadataDriver, Options
from mtpcheck._internal.worker.engines.reference.batch import ReferenceBatch
from mtpcheck._internal.worker.engines.reference.decoding import ReferenceDecoding
from mtpcheck._internal.worker.engines.reference.metadata import ReferenceMetadata
from mtpcheck._internal.worker.engines.reference.sampling import ReferenceSampling
from mtpcheck._internal.worker.engines.toy_sampling import SamplingDriver
from mtpref import LLM


class ReferenceBackend(Backend):
    version = __version__
    runner = "mtpref.engine._runner"
    speculative_code = ("engine/*.py", "layers/_metadata.py", "models/_mtp.py")
    speculative_names = ("Drafter", "verify", "PersistentBatch", "MetadataBuilder", "MTPLayer")

    def __init__(self, options: Options) -> None:
        self.device = options.device or "cpu"
        self._model = options.checkpoint
        self._arguments = {"device": self.device, **options.engine_args}

    def batch(self) -> BatchDriver:
        return ReferenceBatch(self._llm)

    def metadata(self) -> MetadataDriver:
        return ReferenceMetadata(self._llm)

    def decoding(self) -> DecodingDriver:
        return ReferenceDecoding(self._llm, self._model, self._arguments)

    def sampling(self) -> SamplingDriver:
        return ReferenceSampling(self._llm)

    @cached_property
    def _llm(self) -> LLM:
        """The engine with the user's arguments. Drivers take their settings and kernels from it."""
        return LLM(self._model, **self._arguments)
