"""Lists the architectures and draft methods that this vLLM registers, without importing a model."""

from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

from vllm.model_executor.models import registry

from mtpcheck._internal.scenarios.extra_models import ExtraModel, RegisteredModel
from mtpcheck._internal.worker.engines.vllm.spec import TARGET_OF_METHODS, VLLM
from mtpcheck._internal.worker.engines.vllm.tiny import configs, drafters, shrink
from mtpcheck._internal.worker.engines.vllm.tiny.architectures import KEYS

#: The tables of vLLM's registry whose models generate text.
_TABLES_OF_TARGETS = ("_TEXT_GENERATION_MODELS", "_MULTIMODAL_MODELS")
_NO_TARGET = "vLLM picks this drafter for no tiny model that mtpcheck can make"


def registered_models(scratch: Path) -> list[RegisteredModel]:
    with patch("time.sleep"):  # vLLM waits before it reads a config again that it cannot parse.
        models = [*_methods(), *_targets(scratch)]
    used = {name for model in models for name in model.names}
    modules = {module for model in models for module in model.modules}
    for name in configs.drafter_names():
        is_mtp = "MTP" in name
        if name not in used and (is_mtp or modules.isdisjoint(_modules_of(name))):
            unused = ExtraModel(name), (name,), _modules_of(name)
            models.append(RegisteredModel(*unused, in_nightly=is_mtp, problem=_NO_TARGET))
    return models


def _methods() -> Iterator[RegisteredModel]:
    for method in drafters.other_methods():
        extra = ExtraModel(f"tiny:{TARGET_OF_METHODS}", {"method": method})
        yield RegisteredModel(extra, (method,))


def _targets(scratch: Path) -> Iterator[RegisteredModel]:
    """Yield every target. Of those that share an MTP drafter, `nightly` takes the first."""
    names = [name for table in _TABLES_OF_TARGETS for name in getattr(registry, table, ())]
    names = names or configs.target_names()
    names.sort(key=lambda name: (name not in VLLM.tiny_architectures, name not in KEYS))
    seen: set[str] = set()
    for name in dict.fromkeys(names):
        drafter = _mtp_drafter_of(name, scratch)
        both = (name, drafter) if drafter else (name,)
        is_first = drafter is not None and drafter not in seen
        seen.update(both)
        yield RegisteredModel(ExtraModel(f"tiny:{name}"), both, _modules_of(*both), is_first)


def _mtp_drafter_of(architecture: str, scratch: Path) -> str | None:
    try:
        config = configs.default_tiny_config(architecture)
        config = drafters.drafter_config("mtp", config) or shrink.with_mtp_layers(config, 1)
        configs.make_readable(config)
        drafter = configs.drafter_architecture(configs.write(config, scratch))
    except Exception:  # If the model is chosen all the same, its run gives the cause.
        return None
    return drafter if drafter != architecture and drafter in configs.drafter_names() else None


def _modules_of(*architectures: str) -> tuple[str, ...]:
    entries = (registry.ModelRegistry.models.get(name) for name in architectures)
    return tuple(filter(None, (getattr(entry, "module_name", "") for entry in entries)))
