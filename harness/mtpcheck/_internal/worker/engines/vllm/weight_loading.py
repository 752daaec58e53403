"""Watches vLLM's own loader, for parameters of the drafter that it leaves untouched."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from unittest.mock import patch

import torch

from mtpcheck._internal.worker.engines import unloaded_weights
from mtpcheck._internal.worker.engines.definitions import find


@cache
def watch() -> None:
    """Check every engine that this process starts from now on."""
    worker = find("vllm.v1.worker.gpu_worker", "Worker")
    module = "vllm.model_executor.model_loader.default_loader"
    loader = find(module, "DefaultModelLoader", "load_weights", "get_all_weights")
    load_model, load_weights = worker.load_model, loader.load_weights

    def load_and_check(self: Any, *args: Any, **kwargs: Any) -> Any:
        loading = _Loading(self.model_config, load_weights)
        with patch.object(loader, "load_weights", lambda *a, **k: loading.load_weights(*a, **k)):
            result = load_model(self, *args, **kwargs)
        if loading.drafters:
            loading.report(self.model_runner.get_model())
        return result

    worker.load_model = load_and_check


class _Loading:
    """One worker's loading of its target and its drafter."""

    def __init__(self, target_config: Any, load_weights: Callable[..., None]) -> None:
        self._target_config, self._load_weights = target_config, load_weights
        #: Each drafter, with the untouched share of each parameter that must be loaded.
        self.drafters: list[tuple[Any, dict[str, float]]] = []
        #: The parameters for which vLLM itself would not start.
        self._refused: set[str] = set()

    def load_weights(self, loader: Any, model: Any, model_config: Any) -> None:
        if model_config is self._target_config:
            self._load_weights(loader, model, model_config)
            return
        shares: dict[str, float] = {}
        self.drafters.append((model, shares))
        own_load_weights = model.load_weights

        def load_marked(*args: Any, **kwargs: Any) -> Any:
            with _marking(model, shares, bool(model_config.quantization)):
                return own_load_weights(*args, **kwargs)

        try:
            with patch.object(model, "load_weights", load_marked):
                self._load_weights(loader, model, model_config)
        except ValueError as error:  # vLLM's own check has named some of the same parameters.
            if not (refused := {name for name in shares if f"'{name}" in str(error)}):
                raise
            self._refused |= refused

    def report(self, target: Any) -> None:
        """Leave out what the drafter has since dropped, or replaced with the target's."""
        of_target = {parameter.data_ptr() for parameter in target.parameters()}
        for drafter, shares in self.drafters:
            now = drafter.named_parameters(remove_duplicate=False)
            own = {name for name, parameter in now if parameter.data_ptr() not in of_target}
            kept = {name: shares[name] for name in shares if name in own | self._refused}
            unloaded_weights.report(drafter, kept, "vllm")


@contextmanager
def _marking(model: Any, shares: dict[str, float], is_quantised: bool) -> Iterator[None]:
    """Fill in `shares` once the block has ended. A vector gets its constructor's values back."""
    vectors = {name: p.data.clone() for name, p in model.named_parameters() if p.ndim < 2}
    for _, values in _real_parameters(model):
        values.fill_(torch.nan)
    yield
    for name, values in _real_parameters(model):
        untouched = values.isnan()
        if count := int(untouched.sum()):
            values.copy_(torch.where(untouched, vectors.get(name, values.new_zeros(())), values))
            if unloaded_weights.must_be_loaded(name, count / values.numel(), is_quantised):
                shares[name] = count / values.numel()


def _real_parameters(model: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield those that have memory and can hold a NaN, which not every 8-bit format can."""
    for name, parameter in model.named_parameters():
        if parameter.is_floating_point() and parameter.element_size() > 1 and not parameter.is_meta:
            yield name, parameter.data
