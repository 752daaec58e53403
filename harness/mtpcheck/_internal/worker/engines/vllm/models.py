"""Chooses the target and the drafter that generate tokens, and writes the configs of tiny ones."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from mtpcheck._internal.worker.engines.protocol import Options, UnsupportedError
from mtpcheck._internal.worker.engines.vllm import parallel
from mtpcheck._internal.worker.engines.vllm.spec import TARGET_OF_METHODS, TINY_METHODS
from mtpcheck._internal.worker.engines.vllm.tiny import configs, drafters, shrink, weights
from mtpcheck._internal.worker.engines.vllm.tiny.drafters import drafter_config

#: The method of a tiny model for which vLLM has no MTP drafter.
_METHOD_WITHOUT_MTP = "draft_model"
_MOST_MTP_LAYERS = 8
_PYDANTIC_WORDING = re.compile(r"1 validation error for \w+ Value error, | \[type=value_error, .*")
_SEEDED = "seeded by each parameter's name, so load_weights did not run"


class Models:
    """The user's checkpoint, the reference's tiny one, or a tiny model that is made here."""

    def __init__(self, options: Options, speculative: Mapping[str, Any], mtp_layers: Any) -> None:
        self._options = options
        #: Whether the target's config is made here, so that it may not suit the model.
        self.is_shrunk = options.checkpoint is None
        self.is_default = not (
            options.model or options.tiny or speculative.keys() & {"method", "model"}
        )
        #: The target's config, unless the checkpoint is the user's.
        self._config: shrink.Json = {}
        if options.checkpoint is None:
            config = configs.tiny_config(options.tiny or "")
            self._config = parallel.divisible(config, options.engine_args)
        elif not options.model:
            self._config = json.loads(Path(options.checkpoint, "config.json").read_bytes())
        configs.make_readable(self._config)
        self._mtp_layers = self._count_mtp_layers(mtp_layers)
        has_own_drafter = "model" in speculative
        self.method: str = speculative.get("method") or (
            "mtp" if has_own_drafter else self._usual_method()
        )
        _check_method(self.method)
        self._wants_a_method = "method" in speculative
        self._drafter = None if has_own_drafter else drafter_config(self.method, self._config)

    @property
    def weights(self) -> str:
        """Say where the weights come from, and whether vLLM's own code loads them."""
        options = self._options
        target = options.model or f"a tiny {self._config['architectures'][0]}"
        source = _SEEDED if self.is_shrunk else "read by vLLM's own load_weights"
        if load_format := options.engine_args.get("load_format"):
            source = f"as load_format={load_format} gives them"
        drafter = (
            f", with a tiny {self._drafter['architectures'][0]}, {_SEEDED}" if self._drafter else ""
        )
        return f"{target}, {source}; it drafts by {self.method}{drafter}"

    def arguments(self, drafts: int) -> dict[str, Any]:
        """Return what `EngineArgs` needs to run the target with this many drafts."""
        options = self._options
        if options.model:
            return {"model": options.model}
        # A layer with sinks needs a block that divides their number, as every scenario's does.
        arguments = {"model": options.checkpoint, "block_size": 16}
        if options.checkpoint:
            return arguments
        layers = self._mtp_layers
        if drafts > layers and drafts % layers:  # vLLM refuses that.
            layers = drafts
        return arguments | {
            "model": self._write(shrink.with_mtp_layers(self._config, layers)),
            "load_format": weights.LOAD_FORMAT,
            "language_model_only": True,
            "tokenizer_mode": "hf",  # No tokenizer is loaded, and some models' own modes need one.
            "dtype": self._config.get("dtype", "float32"),
        }

    def speculation(self) -> dict[str, Any]:
        """Return the defaults of `speculative_config`."""
        if self.method.startswith("ngram") and not self._options.model:
            # The text of a model with random weights seldom repeats more than one token.
            return {"method": self.method, "prompt_lookup_min": 1, "prompt_lookup_max": 3}
        if self._drafter is None:
            return {"method": self.method}
        return {
            "method": self.method,
            "model": self._write(self._drafter),
            "draft_load_config": {"load_format": weights.LOAD_FORMAT},
        }

    def refusal(self, cause: str) -> UnsupportedError:
        """Add to the cause for which a tiny model does not run what may run in its place."""
        cause = _PYDANTIC_WORDING.sub("", cause)
        architecture = self._config.get("architectures", [None])[0]
        if self._wants_a_method and self.method != "mtp":
            if self.method in TINY_METHODS and architecture != TARGET_OF_METHODS:
                advice = f"{self.method} runs on tiny:{TARGET_OF_METHODS}"
            else:
                advice = _nearest_methods(self.method)
        elif architecture and self._options.tiny:
            advice = configs.known_to_run(architecture)
        else:
            return UnsupportedError(cause)
        return UnsupportedError(f"{cause.rstrip('.')}. {advice}")

    def _count_mtp_layers(self, wanted: Any) -> int:
        if wanted is None:
            return max(shrink.mtp_layers_of(self._config), 1)
        if self._options.checkpoint:
            raise UnsupportedError(
                "mtp_layers cannot change a model that has a checkpoint; shrink its config, with "
                "--model tiny:CONFIG.json"
            )
        if type(wanted) is not int or not 1 <= wanted <= _MOST_MTP_LAYERS:
            raise UnsupportedError(f"mtp_layers={wanted} is no number from 1 to {_MOST_MTP_LAYERS}")
        return wanted

    def _usual_method(self) -> str:
        if self._options.checkpoint or drafter_config("mtp", self._config):
            return "mtp"
        folder = self._write(shrink.with_mtp_layers(self._config, self._mtp_layers))
        with suppress(Exception):  # vLLM gives the cause when it gets the whole of its arguments.
            if configs.drafter_architecture(folder) == self._config["architectures"][0]:
                return _METHOD_WITHOUT_MTP
        return "mtp"

    def _write(self, config: shrink.Json) -> str:
        return configs.write(config, self._options.scratch)


def _check_method(method: Any) -> None:
    if method not in drafters.built_in_methods() and method not in drafters.other_methods():
        raise UnsupportedError(
            f"this vLLM has no draft method {method}. {_nearest_methods(method)}"
        )


def _nearest_methods(method: Any) -> str:
    usable = [m for m in ("mtp", *TINY_METHODS) if m != method and m in drafters.built_in_methods()]
    return f"The nearest that run are {configs.nearest(str(method), usable)}"
