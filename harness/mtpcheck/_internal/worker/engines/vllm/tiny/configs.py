"""Finds an architecture's config class in vLLM or transformers, and makes a tiny config from it."""

import json
import re
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import transformers
from transformers.models.auto import configuration_auto, modeling_auto
from vllm.model_executor.models import registry

from mtpcheck._internal.results.law_record import digest
from mtpcheck._internal.worker.engines.definitions import find
from mtpcheck._internal.worker.engines.protocol import UnsupportedError
from mtpcheck._internal.worker.engines.vllm.spec import VLLM
from mtpcheck._internal.worker.engines.vllm.tiny.architectures import KEYS, PLAIN_DECODER
from mtpcheck._internal.worker.engines.vllm.tiny.shrink import Json, shrunk

_TASK = re.compile(r"(For[A-Z]\w*|LMHeadModel|Model)$")


def tiny_config(source: str) -> Json:
    """Make the tiny config of an architecture's name, or of the config at an absolute path."""
    if Path(source).is_absolute():
        config: Json = json.loads(Path(source).read_bytes())
        _check_registered(config["architectures"][0])
        return shrunk(config)
    _check_registered(source)
    return default_tiny_config(source)


def default_tiny_config(architecture: str) -> Json:
    """Shrink the defaults of an architecture's config class."""
    keys = dict(KEYS.get(architecture, {}))
    model_type = keys.get("model_type") or _model_type_of(architecture)
    config = _defaults(keys.pop("config_class", model_type))
    config |= {"model_type": model_type, "architectures": [architecture]}
    return _merged(shrunk(config), keys)


def write(config: Json, scratch: Path) -> str:
    """Write a config into a folder of its own under `scratch`, and return that folder."""
    folder = scratch / f"tiny-{digest([config])}"
    with suppress(FileExistsError):
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


def make_readable(config: Json) -> None:
    """Give vLLM a plain class for a config whose own class comes with its checkpoint, as code."""
    model_type = config.get("model_type")
    if model_type and _config_class(model_type) is None:
        like = KEYS.get(config["architectures"][0], {}).get("config_class")
        base = _config_class(like) if like else transformers.PretrainedConfig
        members = {"model_type": model_type, "__module__": __name__}
        _vllm_classes()[model_type] = type("PlainConfig", (base,), members)


def drafter_architecture(folder: str) -> str:
    """Return the architecture into which vLLM turns this config when it is a drafter's."""
    config = find("vllm.transformers_utils.config", "get_config")(folder, False)
    return str(find("vllm.config", "SpeculativeConfig").hf_config_override(config).architectures[0])


def drafter_names() -> list[str]:
    return list(getattr(registry, "_SPECULATIVE_DECODING_MODELS", ()))


def target_names() -> list[str]:
    drafters = drafter_names()
    return [name for name in registry.ModelRegistry.get_supported_archs() if name not in drafters]


def known_to_run(architecture: str) -> str:
    others = [name for name in VLLM.tiny_architectures if name != architecture]
    return f"The nearest that run on 0.35.0 are {nearest(architecture, others)}"


def nearest(name: str, names: list[str]) -> str:
    """List the three of `names` that look most like `name`."""
    by_stem: dict[str, list[str]] = {}
    for other in names:
        by_stem.setdefault(_stem(other), []).append(other)
    stems = get_close_matches(_stem(name), by_stem, cutoff=0)
    return ", ".join([other for stem in stems for other in by_stem[stem]][:3])


def _check_registered(architecture: str) -> None:
    targets = target_names()
    if architecture not in targets:
        problem = f"this vLLM registers no architecture {architecture}"
        if architecture in drafter_names():
            problem = f"{architecture} is a drafter, and a tiny model is named by its target"
        similar = nearest(re.sub("MTP|Eagle3?", "", architecture), targets)
        raise UnsupportedError(f"{problem}; the nearest are {similar}")
    try:  # vLLM itself would only say that it could not inspect the class.
        registry.ModelRegistry.models[architecture].load_model_cls()
    except ImportError as error:
        problem = f"vLLM cannot import {architecture} here: {error}"
        raise UnsupportedError(f"{problem.rstrip('.')}. {known_to_run(architecture)}") from error


def _stem(name: str) -> str:
    return _TASK.sub("", name.removesuffix("Config")).replace("_", "").replace("-", "").lower()


def _model_type_of(architecture: str) -> str:
    """Ask transformers, or else take the model type that is spelled like the architecture."""
    for name, mapping in vars(modeling_auto).items():
        if re.fullmatch("MODEL_FOR_(CAUSAL_LM|IMAGE_TEXT_TO_TEXT)_MAPPING_NAMES", name):
            types = [model_type for model_type, known in mapping.items() if known == architecture]
            # Families may share a class, and a multimodal type may precede that of its text.
            types.sort(key=lambda model_type: _stem(model_type) != _stem(architecture))
            if types:
                return str(max(types, key=lambda model_type: model_type.endswith("_text")))
    classes = vars(configuration_auto)["CONFIG_MAPPING_NAMES"] | dict(_vllm_classes())
    stem = _stem(architecture)
    alike = (t for t, class_name in classes.items() if stem in (_stem(t), _stem(str(class_name))))
    return str(next(alike, stem))


def _vllm_classes() -> Any:
    return find("vllm.transformers_utils.config", "_CONFIG_REGISTRY")


def _config_class(model_type: str) -> Any:
    for classes in (_vllm_classes(), transformers.CONFIG_MAPPING):
        if model_type in classes:
            return classes[model_type]
    return None


def _defaults(model_type: str) -> Json:
    config_class = _config_class(model_type)
    if config_class is None or config_class.__module__ == __name__:
        return dict(PLAIN_DECODER)
    try:
        return dict(config_class().to_dict())
    except Exception as error:
        cause = " ".join(str(error).split())[:200]
        raise UnsupportedError(f"{config_class.__name__} has no defaults: {cause}") from error


def _merged(config: Json, changes: Json) -> Json:
    merged = config | changes
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(config.get(key), dict):
            merged[key] = _merged(config[key], value)
    return merged
