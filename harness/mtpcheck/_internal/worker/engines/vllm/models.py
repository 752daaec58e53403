"""Chooses the target and the drafter that generate tokens, and writes the configs of tiny ones."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

from mtpcheck._internal.results.law_record import digest
from mtpcheck._internal.worker.engines.definitions import find
from mtpcheck._internal.worker.engines.protocol import Options, UnsupportedError
from mtpcheck._internal.worker.engines.vllm.tiny import configs, shrink, weights
from mtpcheck._internal.worker.engines.vllm.tiny.drafters import drafter_config

#: The method of a tiny model for which vLLM has no MTP drafter.
_METHOD_WITHOUT_MTP = "draft_model"
_MOST_MTP_LAYERS = 8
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
            self._config = configs.tiny_config(options.tiny or "")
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
        if self._config and self._wants_a_method:
            cause = f"{cause.rstrip('.')}. tiny:LlamaForCausalLM takes most draft methods"
        elif self.is_shrunk:
            cause = f"{cause.rstrip('.')}. {configs.known_to_run(self._config['architectures'][0])}"
        return UnsupportedError(cause)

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
        return "mtp" if configs.has_mtp_drafter(folder) else _METHOD_WITHOUT_MTP

    def _write(self, config: shrink.Json) -> str:
        folder = self._options.scratch / f"tiny-{digest([config])}"
        with suppress(FileExistsError):
            folder.mkdir()
            (folder / "config.json").write_text(json.dumps(config))
        return str(folder)


def _check_method(method: Any) -> None:
    known = list(get_args(find("vllm.config.speculative", "SpeculativeMethod")))
    with suppress(UnsupportedError):  # Only later releases let a plugin add methods.
        module = "vllm.v1.worker.gpu.spec_decode.speculator_config"
        known += [] if method in known else find(module, "registered_speculative_methods")()
    if method not in known:
        # vLLM has an old name for `mtp` for each family of models.
        similar = configs.nearest(str(method), [n for n in known if not n.endswith("_mtp")])
        raise UnsupportedError(f"this vLLM has no draft method {method}; the nearest are {similar}")
