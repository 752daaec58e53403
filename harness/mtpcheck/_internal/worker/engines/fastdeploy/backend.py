"""Imports FastDeploy from a checkout or an installed package, and makes each law's driver."""

import json
from functools import cached_property
from importlib import import_module
from pathlib import Path

from mtpcheck._internal.scenarios.batch import CAPACITY
from mtpcheck._internal.worker.engines import tiny_config, unloaded_weights
from mtpcheck._internal.worker.engines.fastdeploy import host, suffix_cache
from mtpcheck._internal.worker.engines.fastdeploy.config import WorkerArguments
from mtpcheck._internal.worker.engines.fastdeploy.drafting import Drafting
from mtpcheck._internal.worker.engines.fastdeploy.launcher import worker_module
from mtpcheck._internal.worker.engines.generation import DecodingDriver
from mtpcheck._internal.worker.engines.model_choice import ModelChooser
from mtpcheck._internal.worker.engines.protocol import (
    Backend,
    BatchDriver,
    MetadataDriver,
    Options,
    UnsupportedError,
)
from mtpcheck._internal.worker.engines.toy_sampling import SamplingDriver

_IMPORTERS = {"cpu": host.import_on_host, "gpu": host.import_on_gpu, "cuda": host.import_on_gpu}
#: What the drivers replace, pad or retype, besides the device and the operators.
_STAND_INS = (
    "the launcher's tokenizer and ports: a vocabulary without tokens for thinking, and no socket",
    "the tokenizer, for request options: a made-up one, whose markers go to the worker as ids",
    "the worker's loop, its warm-up and its profiling of memory: steps on a KV pool of fixed size",
    "max_num_seqs: at most one more than a scenario's requests",
    "a batch size that FastDeploy refuses, as an odd one in some commits: one row more",
    "the end token: a spare column of the logits and the draft logits, embedded as token 0 is",
    "the embedding of a negative token id, which Paddle reads outside its table: that of token 0",
    "a request's seed: a multiple of it, as close seeds share random numbers in FastDeploy",
    "a full KV pool, for preemption: few free blocks, and no reserve for running requests",
    "the attention backend's request for a reordered batch: set by the scenario",
    "the Prometheus gauges of speculation, which fit one draft length in a process: not recorded",
    "totals of drafts where FastDeploy reports none, as after an abort: the steps' sums",
    "the end of an aborted request in commits that send no result for it: its removal",
    "in batch, the kernels that end a prefill or a request: writes to lengths and flags",
    "in batch, a multimodal model: a text model with the flags of one, and no encoder cache",
    "the trainer, in an update of weights: it sends the checkpoint's own, within the process",
    "the other ranks of expert parallelism: the one worker's calls of expert layers are counted",
    suffix_cache.STAND_IN,
    unloaded_weights.STAND_IN,
    "the networks: not made in batch, and tables of logits in metadata and sampling",
)
_STAND_INS_ON_CPU = (
    "bfloat16: float32 by default, also in the drafter's buffer of hidden states",
    "KV blocks of 64 tokens: 8 by default, with the scheduler's look-ahead scaled to match",
    "the Triton kernel for seeded noise, in commits that have it: NumPy, with other numbers",
    "a rotary table that is narrower than the attention backend allows: padded with NaN",
)


def _architecture_of(checkpoint: str) -> str:
    return str(json.loads(Path(checkpoint, "config.json").read_bytes())["architectures"][0])


class FastDeployBackend(Backend, ModelChooser):
    """FastDeploy on one device.

    The drivers' modules import FastDeploy, so they can be imported only after `host` has set it up.
    """

    runner = "fastdeploy.worker.gpu_model_runner"
    speculative_code = ("spec_decode/mtp.py", "spec_decode/mtp_cuda.py", "worker/input_batch.py")
    speculative_names = ("MTPProposer", "MTPProposerCUDA", "InputBatch", "ProposerInputBatch")

    def __init__(self, options: Options) -> None:
        self.device = options.device or "cpu"
        if self.device not in _IMPORTERS:
            raise UnsupportedError(f"the FastDeploy adapter runs on cpu or gpu, not {self.device}")
        self._host = _IMPORTERS[self.device](options.scratch)
        version = getattr(self._host.module, "__version__", "Unknown")
        self.version = None if version.lower() == "unknown" else version
        self.stand_ins = (
            *self._host.stand_ins,
            *_STAND_INS,
            *(() if self._host.on_gpu else _STAND_INS_ON_CPU),
        )
        self.choose_model(options)

    def choose_model(self, options: Options) -> None:
        self._options = options
        if options.checkpoint:
            model = options.model or f"a tiny {_architecture_of(options.checkpoint)}"
            self.weights = f"{model}, read by FastDeploy's own loader"

    def preload(self, law: str) -> None:
        import_module(f"{__package__}.{law}")
        worker_module()

    def forget_earlier_scenarios(self) -> None:
        self._host.operators.program.restart()

    def batch(self) -> BatchDriver:
        from mtpcheck._internal.worker.engines.fastdeploy.batch import FastDeployBatch

        configs = self._arguments_without_weights.configs(
            tiny_config.DRAFT_TOKENS,
            rows=CAPACITY,
            tokens=tiny_config.MAX_LEN,
            chunk=tiny_config.MAX_LEN,
            enable_logprob=True,
        )
        return FastDeployBatch(configs.worker)

    def metadata(self) -> MetadataDriver:
        from mtpcheck._internal.worker.engines.fastdeploy.metadata import FastDeployMetadata

        return FastDeployMetadata(self._arguments_without_weights, self._host.on_gpu)

    def decoding(self) -> DecodingDriver:
        return self._decoding

    def sampling(self) -> SamplingDriver:
        from mtpcheck._internal.worker.engines.fastdeploy.sampling import FastDeploySampling

        return FastDeploySampling(self._arguments_without_weights, self._host.on_gpu)

    @cached_property
    def _decoding(self) -> DecodingDriver:
        """The decoding driver. It is made only once, because it holds the model's weights."""
        from mtpcheck._internal.worker.engines.fastdeploy.decoding import FastDeployDecoding

        if self._options.checkpoint is None:
            raise UnsupportedError("FastDeploy needs a checkpoint to generate tokens")
        return FastDeployDecoding(self._arguments(self._options.checkpoint), self._host.on_gpu)

    @cached_property
    def _arguments_without_weights(self) -> WorkerArguments:
        """The arguments for the laws that read a model's config.json and never load its weights."""
        options = self._options
        model = options.model or tiny_config.write_config(options.scratch / "model")
        arguments = self._arguments(model)
        arguments.drafting = Drafting()  # These laws are about the MTP drafter.
        return arguments

    def _arguments(self, model: str) -> WorkerArguments:
        return WorkerArguments(model, self._options.engine_args, self._host.on_gpu)
