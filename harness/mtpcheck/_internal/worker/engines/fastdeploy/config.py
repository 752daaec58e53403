"""Makes FastDeploy's `FDConfig` the way its worker process does: by parsing a command line."""

import json
import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any
from unittest import mock

from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines.definitions import module_with
from mtpcheck._internal.worker.engines.protocol import UnsupportedError
from mtpcheck._internal.worker.engines.reflection import member

_SPECULATIVE_CONFIG = "speculative_config"
_LOSSLESS_STRATEGY = "target_match"
# These three are the defaults of FastDeploy's server.
_DEFAULT_BLOCK_SIZE = 64
_SLOTS_AHEAD = 12
_BLOCKS_AT_A_TIME = 2
#: A request gets two blocks at a time. Two smaller ones would not hold the drafts it waits for.
_MIN_BLOCK_SIZE = 8


class WorkerArguments:
    """The user's arguments for FastDeploy's worker on one model. Each law fills in the rest."""

    def __init__(self, model: str, engine_args: Mapping[str, Any], on_gpu: bool = False) -> None:
        self.model, self.engine_args = model, dict(engine_args)
        self.speculative_config = self.engine_args.pop(_SPECULATIVE_CONFIG, {})
        if not isinstance(self.speculative_config, dict):
            raise UnsupportedError(f"{_SPECULATIVE_CONFIG} must be a JSON object")
        self.speculative_config = {"verify_strategy": _LOSSLESS_STRATEGY, **self.speculative_config}
        if "verify_strategy" in self.engine_args:
            self.speculative_config["verify_strategy"] = self.engine_args.pop("verify_strategy")
        self.model_config = json.loads((Path(model) / "config.json").read_text())
        self.dtype = self.engine_args.get("dtype", "bfloat16" if on_gpu else "float32")
        #: The GPU kernels take only one block size. On a CPU, blocks are small, so that even
        #: short prompts cross a block boundary.
        self.block_size = self.engine_args.get(
            "block_size", _DEFAULT_BLOCK_SIZE if on_gpu else _MIN_BLOCK_SIZE
        )
        self._refuse_unsupported()

    def _refuse_unsupported(self) -> None:
        graphs = self.engine_args.get("graph_optimization_config")
        is_requested = {
            f"blocks of less than {_MIN_BLOCK_SIZE}": self.block_size < _MIN_BLOCK_SIZE,
            "a method other than mtp": self.speculative_config.get("method", "mtp") != "mtp",
            "CUDA graphs": isinstance(graphs, dict) and graphs.get("use_cudagraph", True),
            "prefill and decode apart": self.engine_args.get("splitwise_role", "mixed") != "mixed",
            "more than one worker": any(
                value != 1
                for name, value in self.engine_args.items()
                if name.endswith("_parallel_size")
            ),
        }
        if refused := [feature for feature, requested in is_requested.items() if requested]:
            raise UnsupportedError(f"the FastDeploy adapter does not drive {' or '.join(refused)}")

    @property
    def lossy(self) -> str | None:
        """The argument that makes verification lossy by design, or None if it is lossless."""
        strategy = self.speculative_config["verify_strategy"]
        return (
            None
            if str(strategy).lower() in (_LOSSLESS_STRATEGY, "2")
            else f"verify_strategy={strategy}"
        )

    def model_length(self, tokens: int) -> int:
        """Round `tokens` up to a max_model_len that both our block size and the default divide."""
        unit = math.lcm(_DEFAULT_BLOCK_SIZE, self.block_size)
        return -(-tokens // unit) * unit

    def fd_config(self, drafts: int, requests: Sequence[Params] = (), **overrides: Any) -> Any:
        """Return a config with `drafts` draft tokens, and with what `requests` need switched on.

        `overrides` are further arguments of the worker, which take precedence over the user's.
        Configs are cached, so engines share them and must only read them.
        """
        draft_logprobs = any(params.draft_logprobs is not None for params in requests)
        has_bias = any(params.logit_bias for params in requests)
        mtp_folder = Path(self.model) / "mtp"
        speculative_config = {
            "model": str(mtp_folder) if mtp_folder.is_dir() else self.model,
            **self.speculative_config,
            "enable_draft_logprob": draft_logprobs,
            "method": "mtp",
            "num_speculative_tokens": drafts,
            "num_model_steps": drafts,
        }
        arguments = {
            "model": self.model,
            "dtype": self.dtype,
            "block_size": self.block_size,
            "enc_dec_block_num": _BLOCKS_AT_A_TIME,
            "eos_tokens_lens": 1,
            "ori_vocab_size": self.model_config["vocab_size"],
            "load_choices": "default_v1",
            "logits-processors": "LogitBiasLogitsProcessor" if has_bias else False,
            "graph_optimization_config": {"use_cudagraph": False},
            _SPECULATIVE_CONFIG: speculative_config if drafts else False,
            **self.engine_args,
            "enable_logprob": draft_logprobs or any(p.logprobs is not None for p in requests),
            **overrides,
        }
        argv = []
        for name, value in arguments.items():
            if value is True:
                argv.append(f"--{name}")
            elif value is not False:
                argv += [f"--{name}", value if isinstance(value, str) else json.dumps(value)]
        return _parse_config(tuple(argv))


def worker_module() -> Any:
    return module_with("fastdeploy.worker.worker_process", "initialize_fd_config")


@lru_cache(maxsize=512)
def _parse_config(argv: tuple[str, ...]) -> Any:
    """Run FastDeploy's own parser, and adapt the config to small blocks and a single process."""
    worker = worker_module()
    parse_args = member(worker, "parse_args", "ArgumentParser")
    initialize_fd_config = member(worker, "initialize_fd_config", "FDConfig", "SpeculativeConfig")
    try:
        with mock.patch("sys.argv", ["worker", *argv]):
            arguments = parse_args()
        # The scheduler allocates blocks this many slots ahead. It must scale with the block size.
        slots_ahead = -(-_SLOTS_AHEAD * arguments.block_size // _DEFAULT_BLOCK_SIZE)
        arguments.prealloc_dec_block_slot_num_threshold = slots_ahead
        config = initialize_fd_config(arguments)
        # A request pauses until it has blocks for two whole steps, so the scheduler must allocate
        # at least that far ahead. Older commits do not raise the threshold themselves.
        cache, tokens_per_step = (
            config.cache_config,
            config.speculative_config.num_speculative_tokens + 1,
        )
        if config.speculative_config.method is not None:
            slots_ahead = max(cache.prealloc_dec_block_slot_num_threshold, 2 * tokens_per_step)
            cache.prealloc_dec_block_slot_num_threshold = slots_ahead
        # The scheduler logs this size, which FastDeploy computes only in the scheduler's process.
        vars(config.cache_config).setdefault("bytes_per_token_per_layer", 0)
        return config
    except SystemExit as error:
        raise UnsupportedError(
            "FastDeploy's worker refuses its arguments; see worker.log"
        ) from error
    except (AssertionError, ValueError) as error:
        raise UnsupportedError(f"FastDeploy refuses this configuration: {error}") from error
