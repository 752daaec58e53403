"""Watches FastDeploy's own loader, for parameters of the drafter that it leaves untouched."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import paddle

from mtpcheck._internal.worker.engines.unloaded_weights import must_be_loaded

_REAL_TYPES = (paddle.float32, paddle.float16, paddle.bfloat16)


def load_drafter(loader: Any, fd_config: Any, target: Any) -> tuple[Any, dict[str, float]]:
    """Return the drafter, and the untouched share of each of its own parameters that has one."""
    shares: dict[str, float] = {}
    if not hasattr(loader, "load_weights"):
        return loader.load_model(fd_config), shares
    load_weights, is_quantised = loader.load_weights, bool(fd_config.quant_config)
    shared = {id(parameter) for parameter in target.parameters()}

    def load_watched(model: Any, *args: Any, **kwargs: Any) -> Any:
        own_load_weights = getattr(model, "load_weights", None)

        def load_marked(*args: Any, **kwargs: Any) -> Any:
            assert own_load_weights is not None
            with _marking(model, shared, shares, is_quantised):
                return own_load_weights(*args, **kwargs)

        with patch.object(model, "load_weights", load_marked, create=True):
            return load_weights(model, *args, **kwargs)

    with patch.object(loader, "load_weights", load_watched):
        return loader.load_model(fd_config), shares


@contextmanager
def _marking(
    model: Any, shared: Collection[int], shares: dict[str, float], is_quantised: bool
) -> Iterator[None]:
    """Fill in `shares` once the block has ended.

    Parameters are made lazily. A loader either gives one its memory by copying a whole tensor into
    it, or initialises it and then copies a part.
    """
    with ExitStack() as patches:
        for _, parameter in _own_parameters(model, shared):
            if not parameter._is_initialized():
                marking = partial(_initialise_with_nan, parameter, parameter.initialize)
                patches.enter_context(patch.object(parameter, "initialize", marking))
        yield
    for name, parameter in _own_parameters(model, shared):
        share = 1.0
        if parameter._is_initialized():
            untouched = paddle.isnan(parameter)
            if share := int(untouched.sum()) / max(int(parameter.numel()), 1):
                parameter.set_value(
                    paddle.where(untouched, paddle.zeros_like(parameter), parameter)
                )
        if must_be_loaded(name, share, is_quantised):
            shares[name] = share
            if not parameter._is_initialized():  # Any use of it would end the process.
                parameter.initialize()


def _initialise_with_nan(parameter: Any, initialise: Any) -> None:
    initialise()
    parameter.set_value(paddle.full(parameter.shape, float("nan"), parameter.dtype))


def _own_parameters(model: Any, shared: Collection[int]) -> list[tuple[str, Any]]:
    parameters = model.named_parameters()
    return [(name, p) for name, p in parameters if id(p) not in shared and p.dtype in _REAL_TYPES]
