"""FastDeploy, from a checkout or an installed package."""

import json
from functools import cached_property
from typing import Any
from unittest import mock

from mtpcheck.backends import _tiny
from mtpcheck.backends._base import Backend, BatchDriver, Options, UnsupportedError
from mtpcheck.backends.fastdeploy import _host
from mtpcheck.scenarios._batch import CAPACITY


class FastDeployBackend(Backend):
    runner = "fastdeploy.worker.gpu_model_runner"
    speculative_code = ("spec_decode/mtp.py", "spec_decode/mtp_cuda.py", "worker/input_batch.py")
    stand_ins = (
        *_host.STAND_INS,
        "the kernels that end a prefill or a request: writes to the lengths and stop flags",
        "the networks, their KV caches and the signal that says they are ready: not made",
    )

    def __init__(self, options: Options) -> None:
        if options.device not in (None, "cpu"):
            raise UnsupportedError(f"the FastDeploy adapter runs on cpu, not on {options.device}")
        self._options = options
        version = getattr(_host.import_on_host(options.scratch), "__version__", "Unknown")
        self.version = None if version.lower() == "unknown" else version

    def batch(self) -> BatchDriver:
        from mtpcheck.backends.fastdeploy._batch import FastDeployBatch

        return FastDeployBatch(self._config)

    @cached_property
    def _config(self) -> Any:
        """The config that a FastDeploy worker makes from its command line."""
        from fastdeploy.worker.worker_process import initialize_fd_config, parse_args

        options = self._options
        model = options.model or _tiny.write_config(options.scratch / "model")
        drafts = {
            "num_speculative_tokens": _tiny.DRAFT_TOKENS,
            "num_model_steps": _tiny.DRAFT_TOKENS,
        }
        arguments = {
            "model": model,
            "dtype": "float32",
            "max_model_len": _tiny.MAX_LEN,
            "max_num_batched_tokens": _tiny.MAX_LEN,
            "block_size": 16,
            "eos_tokens_lens": 1,
            "ori_vocab_size": _tiny.VOCAB_SIZE,
            "enable_logprob": True,
            "speculative_config": {"method": "mtp", "model": model, **drafts},
            "graph_optimization_config": {"use_cudagraph": False},
            **options.engine_args,
            "max_num_seqs": CAPACITY,
        }
        words = ["worker"]
        for name, value in arguments.items():
            if value is not False:
                text = value if isinstance(value, str) else json.dumps(value)
                words += [f"--{name}"] if value is True else [f"--{name}", text]
        with mock.patch("sys.argv", words):
            return initialize_fd_config(parse_args())
