"""The networks that a runner is given. Weights are loaded once, for any number of engines."""

from abc import ABC, abstractmethod
from typing import Any

import paddle
from fastdeploy.model_executor.model_loader import get_model_loader

from mtpcheck._internal.worker.engines.protocol import Array, UnsupportedError

_SPARE = 4  # kernels read logits four at a time


class Networks(ABC):
    """FastDeploy ends every request with an end token, and has no way to ignore one. So logits
    get spare columns, as those of real checkpoints have, and the first of them is the end token.
    """

    def __init__(self, vocab_size: int) -> None:
        self.end_token = vocab_size
        self.width = vocab_size + _SPARE + -vocab_size % _SPARE

    @abstractmethod
    def load_model(self, fd_config: Any) -> Any:
        """What FastDeploy asks of a loader."""

    def widened(self, logits: Any) -> Any:
        spare = paddle.full([logits.shape[0], self.width - logits.shape[1]], -float("inf"))
        return paddle.concat([logits, spare.astype(logits.dtype)], axis=1)


class Checkpoint(Networks):
    """FastDeploy's own model classes, filled by its own loader."""

    def __init__(self, vocab_size: int) -> None:
        super().__init__(vocab_size)
        self._loaded: dict[str, Any] = {}
        self._first: dict[str, Any] = {}

    def load_model(self, fd_config: Any) -> Any:
        role = fd_config.speculative_config.model_type
        # The drafter's constructor reads what the target's wrote into the config of its day.
        named = vars(fd_config.model_config.pretrained_config)
        self._first = self._first or named
        named.update(self._first | named)
        if role not in self._loaded:
            try:
                model = get_model_loader(fd_config.load_config).load_model(fd_config)
            except Exception as error:
                said = f"{type(error).__name__}: {error!s:.300}"
                raise UnsupportedError(
                    f"FastDeploy cannot load the {role} model: {said}"
                ) from error
            self._loaded[role] = model
            if len(self._loaded) == 1:  # the drafter uses the target's head
                model.lm_head.register_forward_post_hook(lambda _, __, logits: self.widened(logits))
        return self._loaded[role]


class Toys(Networks):
    """A target and a drafter whose logits are a table's row for the token before."""

    def __init__(self, target: Array, drafter: Array) -> None:
        super().__init__(len(target))
        self._target, self._drafter = target, drafter

    def load_model(self, fd_config: Any) -> Any:
        drafts = fd_config.speculative_config.model_type == "mtp"
        table = self.widened(paddle.to_tensor(self._drafter if drafts else self._target))
        return _Toy(table, fd_config.model_config.dtype)


class _Toy:
    """Its hidden state is its input token, repeated to the width that kernels need."""

    def __init__(self, table: Any, dtype: str) -> None:
        self._table, self._dtype = table, dtype

    def __call__(self, inputs: Any = None, *context: Any, **named: Any) -> Any:
        tokens = (inputs or named)["ids_remove_padding"]
        return tokens.astype(self._dtype).unsqueeze(1).tile([1, 8])

    def compute_logits(self, hidden: Any, forward_meta: Any = None) -> Any:
        return paddle.index_select(self._table, hidden[:, 0].astype("int64"))
