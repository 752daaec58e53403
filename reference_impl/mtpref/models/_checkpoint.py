"""Reads a checkpoint folder, strictly: each weight is there, has its shape and is used."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mtpref._errors import CheckpointError
from mtpref.models._families import Json, parse_config
from mtpref.models._model import Model
from mtpref.models._weights import Weights

INDEX_FILE = "model.safetensors.index.json"


class Checkpoint:
    """A source of weights that reads each from its file when it is asked for."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise CheckpointError("there is no such folder")
        raw = _read_json(folder / "config.json")
        if (folder / "generation_config.json").exists():
            # Chat models often list more end tokens here, and engines honour them.
            more = _read_json(folder / "generation_config.json").get("eos_token_id")
            raw["eos_token_id"] = sorted({*_as_list(raw.get("eos_token_id")), *_as_list(more)})
        self.family, self.config = parse_config(raw)
        self.files = _open_shards(folder)
        # FastDeploy's layout for ERNIE keeps the MTP layer in a folder of its own.
        if (folder / "mtp").is_dir():
            self.files = _open_shards(folder / "mtp") | self.files
        self.unused = set(self.files)

    def has(self, name: str) -> bool:
        return any(stored in self.files for stored in self.family.stored_names(name, self.config))

    def get(self, name: str, shape: tuple[int, ...]) -> Tensor:
        names = self.family.stored_names(name, self.config)
        stored = next((stored for stored in names if stored in self.files), None)
        if stored is None:
            raise CheckpointError(f"weight {names[0]} is missing")
        tensor: Tensor = self.files[stored].get_tensor(stored)
        if tensor.shape != shape:
            raise CheckpointError(
                f"weight {stored} has shape {list(tensor.shape)}, "
                f"but config.json implies {list(shape)}"
            )
        if not tensor.is_floating_point() or tensor.element_size() < 2:
            raise CheckpointError(
                f"weight {stored} is {tensor.dtype}: quantization is not supported"
            )
        self.unused.discard(stored)
        return tensor


def load_model(folder: Path, device: str, dtype: torch.dtype) -> Model:
    try:
        checkpoint = Checkpoint(folder)
        model = Model(checkpoint.config, Weights(checkpoint, device, dtype))
        if unused := sorted(checkpoint.unused):
            more = f" and {len(unused) - 5} more" if len(unused) > 5 else ""
            raise CheckpointError(f"the model does not use {', '.join(unused[:5])}{more}")
    except CheckpointError as error:
        raise CheckpointError(f"cannot load {folder}: {error}") from None
    return model


def _open_shards(folder: Path) -> dict[str, Any]:
    """The open file that holds each weight."""
    # Imported here, so that the built-in model needs nothing but torch.
    from safetensors import SafetensorError, safe_open

    if (folder / INDEX_FILE).exists():
        weight_map = _read_json(folder / INDEX_FILE).get("weight_map")
        if not isinstance(weight_map, dict):
            raise CheckpointError(f"{INDEX_FILE} has no weight_map")
        paths = sorted({folder / str(name) for name in weight_map.values()})
    else:
        paths = sorted(folder.glob("*.safetensors"))
    if not paths:
        raise CheckpointError(f"{folder.name} has no .safetensors file")
    files: dict[str, Any] = {}
    for path in paths:
        try:
            shard: Any = safe_open(path, framework="pt")
        except (OSError, SafetensorError) as error:
            raise CheckpointError(f"{path.name} cannot be read: {error}") from None
        names = shard.keys()
        if twice := files.keys() & names:
            raise CheckpointError(f"weight {min(twice)} is in {path.name} and in another file")
        files |= dict.fromkeys(names, shard)
    return files


def _read_json(path: Path) -> Json:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise CheckpointError(f"{path.name} cannot be read: {error.strerror}") from None
    except ValueError as error:
        raise CheckpointError(f"{path.name} is not JSON: {error}") from None
    if not isinstance(content, dict):
        raise CheckpointError(f"{path.name} does not hold a JSON object")
    return content


def _as_list(tokens: int | list[int] | None) -> list[int]:
    return [tokens] if isinstance(tokens, int) else tokens or []
