"""FastDeploy's config, made as its worker makes it: from a command line."""

import json
import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any
from unittest import mock

from mtpcheck._internal.scenarios.params import Params
from mtpcheck._internal.worker.engines.protocol import UnsupportedError

_SPECULATION = "speculative_config"
_LOSSLESS = "target_match"
_BLOCK, _SLOTS_AHEAD, _BLOCKS_AT_A_TIME = 64, 12, 2  # the defaults of FastDeploy's server
_SMALLEST_BLOCK = 8  # two of less would not hold the drafts that a request waits for


class Arguments:
    """The user's arguments for one checkpoint. Laws fill in the rest."""

    def __init__(self, model: str, given: Mapping[str, Any], on_gpu: bool = False) -> None:
        self.model, self.given = model, dict(given)
        self.speculation = self.given.pop(_SPECULATION, {})
        if not isinstance(self.speculation, dict):
            raise UnsupportedError(f"{_SPECULATION} must be a JSON object")
        self.speculation = {"verify_strategy": _LOSSLESS, **self.speculation}
        if "verify_strategy" in self.given:
            self.speculation["verify_strategy"] = self.given.pop("verify_strategy")
        self.shape = json.loads((Path(model) / "config.json").read_text())
        self.dtype = self.given.get("dtype", "bfloat16" if on_gpu else "float32")
        #: The kernels take one block size. Smaller blocks bring their edges into short prompts.
        self.block_size = self.given.get("block_size", _BLOCK if on_gpu else _SMALLEST_BLOCK)
        self._refuse_what_is_not_driven()

    def _refuse_what_is_not_driven(self) -> None:
        graphs = self.given.get("graph_optimization_config")
        asked = {
            f"blocks of less than {_SMALLEST_BLOCK}": self.block_size < _SMALLEST_BLOCK,
            "a method other than mtp": self.speculation.get("method", "mtp") != "mtp",
            "CUDA graphs": isinstance(graphs, dict) and graphs.get("use_cudagraph", True),
            "prefill and decode apart": self.given.get("splitwise_role", "mixed") != "mixed",
            "more than one worker": any(
                value != 1 for name, value in self.given.items() if name.endswith("_parallel_size")
            ),
        }
        if refused := [what for what, wanted in asked.items() if wanted]:
            raise UnsupportedError(f"the FastDeploy adapter does not drive {' or '.join(refused)}")

    @property
    def lossy(self) -> str | None:
        strategy = self.speculation["verify_strategy"]
        return None if str(strategy).lower() in (_LOSSLESS, "2") else f"verify_strategy={strategy}"

    def model_length(self, tokens: int) -> int:
        """The least max_model_len that holds so many, in whole blocks of any size."""
        unit = math.lcm(_BLOCK, self.block_size)
        return -(-tokens // unit) * unit

    def config(self, drafts: int, requests: Sequence[Params] = (), **chosen: Any) -> Any:
        """What `requests` need is switched on. Engines share configs, and only read them."""
        draft_logprobs = any(params.draft_logprobs is not None for params in requests)
        biased = any(params.logit_bias for params in requests)
        head = Path(self.model) / "mtp"
        speculation = {
            "model": str(head) if head.is_dir() else self.model,
            **self.speculation,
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
            "ori_vocab_size": self.shape["vocab_size"],
            "load_choices": "default_v1",
            "logits-processors": biased and "LogitBiasLogitsProcessor",
            "graph_optimization_config": {"use_cudagraph": False},
            _SPECULATION: speculation if drafts else False,
            **self.given,
            "enable_logprob": draft_logprobs or any(p.logprobs is not None for p in requests),
            **chosen,
        }
        words = []
        for name, value in arguments.items():
            if value is not False:
                text = value if isinstance(value, str) else json.dumps(value)
                words += [f"--{name}"] if value is True else [f"--{name}", text]
        return _parsed(tuple(words))


@lru_cache(maxsize=512)
def _parsed(words: tuple[str, ...]) -> Any:
    from fastdeploy.worker.worker_process import initialize_fd_config, parse_args

    try:
        with mock.patch("sys.argv", ["worker", *words]):
            arguments = parse_args()
        # The scheduler asks for blocks this far ahead, which has to shrink with the block.
        ahead = -(-_SLOTS_AHEAD * arguments.block_size // _BLOCK)
        arguments.prealloc_dec_block_slot_num_threshold = ahead
        config = initialize_fd_config(arguments)
        # A request waits for the blocks of two steps. Older commits do not scale for that.
        cache, step = config.cache_config, config.speculative_config.num_speculative_tokens + 1
        if config.speculative_config.method is not None:
            ahead = max(cache.prealloc_dec_block_slot_num_threshold, 2 * step)
            cache.prealloc_dec_block_slot_num_threshold = ahead
        # Only the scheduler's process has the sizes in bytes, which it logs.
        vars(config.cache_config).setdefault("bytes_per_token_per_layer", 0)
        return config
    except SystemExit as error:
        raise UnsupportedError(
            "FastDeploy's worker refuses its arguments; see worker.log"
        ) from error
    except (AssertionError, ValueError) as error:
        raise UnsupportedError(f"FastDeploy refuses this configuration: {error}") from error
