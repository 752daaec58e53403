"""Replacements for FastDeploy's model loader, which give a runner its target and its drafter."""

from abc import ABC, abstractmethod
from typing import Any
from unittest import mock

import numpy as np
import paddle
from fastdeploy.model_executor.model_loader import get_model_loader

from mtpcheck._internal.worker.engines import unloaded_weights
from mtpcheck._internal.worker.engines.fastdeploy.operators.tensors import shared, to_tensor
from mtpcheck._internal.worker.engines.fastdeploy.weight_loading import load_drafter
from mtpcheck._internal.worker.engines.protocol import Array, UnsupportedError

#: Kernels read logits four at a time, so the padded width is a multiple of this.
_SPARE_COLUMNS = 4


class ModelLoader(ABC):
    """Loads models whose logits have a column for an end token that is never sampled.

    FastDeploy ends every request with an end token, and has no way to ignore one. So the logits are
    padded with spare columns, as those of real checkpoints are, and the first spare column serves
    as the end token.
    """

    def __init__(self, vocab_size: int) -> None:
        self.end_token = vocab_size
        self.padded_vocab_size = vocab_size + _SPARE_COLUMNS + -vocab_size % _SPARE_COLUMNS

    @abstractmethod
    def load_model(self, fd_config: Any) -> Any:
        """Return the target or the drafter, whichever the config names. FastDeploy calls this."""

    def pad_logits(self, logits: Any) -> Any:
        if (values := shared(logits)) is not None:  # NumPy is faster than Paddle's CPU kernels.
            padded = np.full((len(values), self.padded_vocab_size), -np.inf, values.dtype)
            padded[:, : values.shape[1]] = values
            return to_tensor(padded)
        spare = paddle.full(
            [logits.shape[0], self.padded_vocab_size - logits.shape[1]], -float("inf")
        )
        return paddle.concat([logits, spare.astype(logits.dtype)], axis=1)


class CheckpointLoader(ModelLoader):
    """Loads FastDeploy's own model classes with its own loader, once for any number of engines."""

    def __init__(self, vocab_size: int) -> None:
        super().__init__(vocab_size)
        self._loaded: dict[str, Any] = {}
        self._first_config: dict[str, Any] = {}
        #: By role, the share of each parameter that FastDeploy's loader has left untouched.
        self._untouched: dict[str, dict[str, float]] = {}

    def load_model(self, fd_config: Any) -> Any:
        role = fd_config.speculative_config.model_type
        # The target's constructor writes into its config, and the drafter's constructor reads
        # that. The target may have been built for an earlier engine, so its entries are copied.
        pretrained_config = vars(fd_config.model_config.pretrained_config)
        self._first_config = self._first_config or pretrained_config
        pretrained_config.update(self._first_config | pretrained_config)
        if role not in self._loaded:
            try:
                # With this switch, the loader would leave the weights for a trainer to send.
                with mock.patch.object(fd_config.load_config, "dynamic_load_weight", False):
                    model = self._load(role, fd_config)
            except Exception as error:
                cause = f"{type(error).__name__}: {error!s:.300}"
                raise UnsupportedError(
                    f"FastDeploy cannot load the {role} model: {cause}"
                ) from error
            self._loaded[role] = model
            for layer in model.sublayers():
                if "Embedding" in type(layer).__name__ and hasattr(layer, "weight"):
                    layer.register_forward_pre_hook(self._embed_end_token)
            if len(self._loaded) == 1:  # The drafter shares the target's lm_head.
                model.lm_head.register_forward_post_hook(
                    lambda _, __, logits: self.pad_logits(logits)
                )
        unloaded_weights.report(self._loaded[role], self._untouched.get(role, {}), "fastdeploy")
        return self._loaded[role]

    def _load(self, role: str, fd_config: Any) -> Any:
        loader = get_model_loader(fd_config.load_config)
        if not self._loaded:
            return loader.load_model(fd_config)
        target = next(iter(self._loaded.values()))
        drafter, self._untouched[role] = load_drafter(loader, fd_config, target)
        return drafter

    def _embed_end_token(self, layer: object, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        """Give the end token the embedding of token 0. A real one can be fed to a model too.

        A negative id gets it as well. The law reports such a draft, and what Paddle reads for it on
        a CPU differs from run to run.
        """
        tokens, *rest = inputs
        if (view := shared(tokens)) is not None:
            ids = view.ravel().tolist()
            if min(ids) >= 0 and max(ids) < self.end_token:
                return inputs
        return tokens.clip(min=0) * (tokens != self.end_token).astype(tokens.dtype), *rest


class ToyLoader(ModelLoader):
    """Makes a target and a drafter that look their logits up in a table, by the previous token."""

    def __init__(self, target: Array, drafter: Array) -> None:
        super().__init__(len(target))
        self._target, self._drafter = target, drafter

    def load_model(self, fd_config: Any) -> Any:
        is_drafter = fd_config.speculative_config.model_type == "mtp"
        table = self.pad_logits(paddle.to_tensor(self._drafter if is_drafter else self._target))
        return _ToyModel(table, fd_config.model_config.dtype)


class _ToyModel:
    """A model whose hidden state is its input token, repeated to the width that kernels need."""

    def __init__(self, table: Any, dtype: str) -> None:
        self._table, self._dtype = table, dtype

    def __call__(self, inputs: Any = None, *context: Any, **kwargs: Any) -> Any:
        tokens = kwargs.get("ids_remove_padding", inputs)
        if isinstance(tokens, dict):
            tokens = tokens["ids_remove_padding"]
        return tokens.astype(self._dtype).unsqueeze(1).tile([1, 8])

    def compute_logits(self, hidden: Any, *context: Any, **kwargs: Any) -> Any:
        return paddle.index_select(self._table, hidden[:, 0].astype("int64"))
