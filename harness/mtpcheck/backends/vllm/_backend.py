"""vLLM, from a wheel or a checkout."""

from functools import cached_property
from typing import Any

from mtpcheck.backends import _tiny
from mtpcheck.backends._base import Backend, BatchDriver, MetadataDriver, Options, UnsupportedError
from mtpcheck.backends.vllm import _host
from mtpcheck.scenarios._batch import CAPACITY


class VllmBackend(Backend):
    runner = "vllm.v1.worker.gpu_model_runner"
    stand_ins = _host.STAND_INS
    speculative_code = (
        "v1/spec_decode/eagle.py",
        "v1/spec_decode/llm_base_proposer.py",
        "v1/sample/rejection_sampler.py",
        "v1/worker/gpu_input_batch.py",
    )

    def __init__(self, options: Options) -> None:
        if options.device not in (None, "cpu"):
            raise UnsupportedError(f"the vLLM adapter runs on cpu, not on {options.device}")
        self._options = options
        self.version = _host.import_on_host(options.scratch).__version__

    def batch(self) -> BatchDriver:
        from mtpcheck.backends.vllm._batch import VllmBatch

        return VllmBatch(self._config)

    def metadata(self) -> MetadataDriver:
        from mtpcheck.backends.vllm._metadata import VllmMetadata

        return VllmMetadata(self._config)

    @cached_property
    def _config(self) -> Any:
        from vllm.config import set_current_vllm_config
        from vllm.engine.arg_utils import EngineArgs

        options = self._options
        arguments = {
            "model": options.model or _tiny.write_config(options.scratch / "model"),
            "skip_tokenizer_init": True,
            "enforce_eager": True,
            "dtype": "float32",
            "speculative_config": {"method": "mtp", "num_speculative_tokens": _tiny.DRAFT_TOKENS},
            **options.engine_args,
            # Scenarios are made for these sizes.
            "max_model_len": _tiny.MAX_LEN,
            "max_num_batched_tokens": 256,
            "max_num_seqs": CAPACITY,
        }
        config = EngineArgs(**arguments).create_engine_config()
        with set_current_vllm_config(config):
            _host.join_world_of_one(options.scratch)
        return config
