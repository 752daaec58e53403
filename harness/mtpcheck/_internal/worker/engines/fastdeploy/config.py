"""Joins the user's arguments and a law's needs into the arguments of FastDeploy's launcher."""

import json
import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines.fastdeploy import verifier
from mtpcheck._internal.worker.engines.fastdeploy.drafting import Drafting
from mtpcheck._internal.worker.engines.fastdeploy.launcher import (
    Configs,
    RefusedConfigError,
    launch,
)
from mtpcheck._internal.worker.engines.protocol import UnsupportedError

_SPECULATIVE_CONFIG = "speculative_config"
# These two are the defaults of FastDeploy's server.
_DEFAULT_BLOCK_SIZE = 64
_SLOTS_AHEAD = 12
#: A request gets two blocks at a time. Two smaller ones would not hold the drafts it waits for.
_MIN_BLOCK_SIZE = 8


class WorkerArguments:
    """The user's arguments for FastDeploy on one model. Each law fills in the rest."""

    def __init__(self, model: str, engine_args: Mapping[str, Any], on_gpu: bool = False) -> None:
        self.model, self.engine_args, self.on_gpu = model, dict(engine_args), on_gpu
        self.speculative_config = self.engine_args.pop(_SPECULATIVE_CONFIG, {})
        if not isinstance(self.speculative_config, dict):
            raise UnsupportedError(f"{_SPECULATIVE_CONFIG} must be a JSON object")
        wanted = self.engine_args.pop(verifier.OPTION, self.speculative_config.get(verifier.OPTION))
        self.verifier = verifier.select_verifier(wanted)
        self.speculative_config = dict(self.speculative_config)
        if wanted is not None or self.verifier.replaced_default:
            self.speculative_config[verifier.OPTION] = self.verifier.strategy
        self.drafting = Drafting.chosen(
            self.speculative_config, self.engine_args.pop("method", None)
        )
        self.model_config = json.loads((Path(model) / "config.json").read_text())
        self.dtype = self.engine_args.get("dtype", "bfloat16" if on_gpu else "float32")
        #: The GPU kernels take only one block size. On a CPU, blocks are small, so that even
        #: short prompts cross a block boundary.
        self.block_size = self.engine_args.get(
            "block_size", _DEFAULT_BLOCK_SIZE if on_gpu else _MIN_BLOCK_SIZE
        )
        self._refuse_unsupported()
        self._launch = lru_cache(maxsize=512)(self._launch_with_small_blocks)

    def _refuse_unsupported(self) -> None:
        graphs = self.engine_args.get("graph_optimization_config")
        is_requested = {
            f"blocks of less than {_MIN_BLOCK_SIZE}": self.block_size < _MIN_BLOCK_SIZE,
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

    def model_length(self, tokens: int) -> int:
        """Round `tokens` up to a max_model_len that both our block size and the default divide."""
        unit = math.lcm(_DEFAULT_BLOCK_SIZE, self.block_size)
        return -(-tokens // unit) * unit

    def configs(
        self,
        drafts: int,
        requests: Sequence[Params] = (),
        *,
        rows: int,
        tokens: int,
        chunk: int = 0,
        blocks: int = 0,
        overlap: bool = False,
        **overrides: Any,
    ) -> Configs:
        """Return the configs for `rows` requests of up to `tokens` tokens, with `drafts` drafts.

        What `requests` need is switched on. `chunk` limits the tokens of a step, and `blocks` is
        the size of the KV pool; by default, neither holds a request up. `overrides` are further
        arguments, which take precedence over the user's. Configs are cached, so engines share
        them and must only read them.
        """
        length = self.model_length(tokens)
        arguments = {
            **self._arguments(drafts, requests, overrides.pop(_SPECULATIVE_CONFIG, {})),
            "max_model_len": length,
            "enable_overlap_schedule": overlap,
            **overrides,
        }

        def with_rows(count: int) -> Configs:
            fewest_tokens = max(count * (drafts + 1), self.block_size)
            sizes = {
                "max_num_seqs": count,
                "max_num_batched_tokens": min(max(chunk or 2**31, fewest_tokens), count * length),
                "num_gpu_blocks_override": blocks or (length // self.block_size + 2) * (count + 1),
            }
            return self._launch(json.dumps(arguments | sizes))

        try:
            return with_rows(rows)
        except RefusedConfigError:
            # Some commits allow only an even number of tokens in a step of the whole batch.
            if rows * (drafts + 1) % 2 == 0:
                raise
            return with_rows(rows + 1)

    def _arguments(
        self, drafts: int, requests: Sequence[Params], speculation: Mapping[str, Any]
    ) -> dict[str, Any]:
        draft_logprobs = any(params.draft_logprobs is not None for params in requests)
        has_bias = any(params.logit_bias for params in requests)
        mtp_folder = Path(self.model) / "mtp"
        speculative_config = {
            "model": str(mtp_folder) if mtp_folder.is_dir() else self.model,
            **self.drafting.defaults(),
            **self.speculative_config,
            "enable_draft_logprob": draft_logprobs,
            **self.drafting.config(drafts),
            **speculation,
        }
        # The scheduler allocates blocks this many slots ahead. It must scale with the block size.
        slots_ahead = -(-_SLOTS_AHEAD * self.block_size // _DEFAULT_BLOCK_SIZE)
        return {
            "model": self.model,
            "dtype": self.dtype,
            "block_size": self.block_size,
            "prealloc_dec_block_slot_num_threshold": slots_ahead,
            "logits_processors": ["LogitBiasLogitsProcessor"] if has_bias else None,
            "graph_optimization_config": {"use_cudagraph": False},
            _SPECULATIVE_CONFIG: speculative_config if drafts else None,
            **self.engine_args,
            "enable_logprob": draft_logprobs or any(p.logprobs is not None for p in requests),
        }

    def _launch_with_small_blocks(self, arguments: str) -> Configs:
        configs = launch(json.loads(arguments), self.model_config)
        # A request pauses until it has blocks for two whole steps, so the scheduler must allocate
        # that far ahead. The default does so for any number of drafts, but a scaled one may not.
        cache, speculation = configs.scheduler.cache_config, configs.scheduler.speculative_config
        if speculation.method is not None:
            cache.prealloc_dec_block_slot_num_threshold = max(
                cache.prealloc_dec_block_slot_num_threshold,
                2 * (speculation.num_speculative_tokens + 1),
            )
        return configs
