"""Finds the checkpoint that an engine generates with: the user's, or a tiny one."""

import hashlib
import importlib.util
import json
import os
import re
import shutil
import sys
from functools import cache
from pathlib import Path

from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.cache import cache_entry, output_of

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_HUB_SNAPSHOT = re.compile(r".*/models--([\w.-]+?)--([\w.-]+)/snapshots/\w+")
_HUB_FILES = ("*.json", "*.safetensors", "*.model", "*.txt", "*.jinja")  # None is Python.
#: The families of tiny models, the preferred one first, and how engines name their MTP models.
_MTP_CLASSES = {
    "glm4_moe": re.compile(rb"^class Glm4\w*MTP", re.MULTILINE),
    "ernie4_5_moe": re.compile(rb"^class Ernie\w*MTP", re.MULTILINE),
}
#: The number of attention heads in a tiny model that the reference writes.
_TINY_HEADS = 4
#: What `--model` begins with to ask for a tiny model.
TINY = "tiny:"
#: The architectures for which the reference writes a tiny checkpoint, each with its family.
REFERENCE_FAMILIES = {
    "Glm4MoeForCausalLM": "glm4_moe",
    "Ernie4_5_MoeForCausalLM": "ernie4_5_moe",
    "PanguProMoEV2ForCausalLM": "openpangu",
}


def find_model(given: str | None) -> str | None:
    """Return the folder of `--model`. A name on the Hugging Face hub is downloaded if need be.

    A tiny model has no folder yet, and keeps its prefix.
    """
    if given is None:
        return None
    if given.startswith(TINY) and not Path(given).is_dir():
        return TINY + _find_tiny_source(given.removeprefix(TINY))
    path = Path(given).expanduser()
    if path.is_dir():
        return str(path.absolute())
    if not _HUB_NAME.fullmatch(given) or path.parent.exists():
        raise UsageError(f"--model {given} is not a folder, nor a hub name such as OWNER/MODEL")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import snapshot_download

    try:
        return str(snapshot_download(given, allow_patterns=list(_HUB_FILES)))
    except Exception as error:  # The hub's errors have no base class in common with HTTP errors.
        cause = " ".join(str(error).split())[:300]
        raise UsageError(f"--model {given} is not a folder, and the hub says: {cause}") from None


def hub_name_of(folder: str) -> str | None:
    """Return OWNER/MODEL, if the folder is a download in the cache of the Hugging Face hub."""
    snapshot = _HUB_SNAPSHOT.fullmatch(folder)
    return "/".join(snapshot.groups()) if snapshot else None


def _find_tiny_source(source: str) -> str:
    """Return an architecture's name, or the absolute path of a config that is to be shrunk."""
    if source.isidentifier():
        return source
    path = Path(source).expanduser()
    path = path / "config.json" if path.is_dir() else path
    if not source or not path.is_file():
        raise UsageError(
            f"--model {TINY}{source} names neither an architecture nor a config.json. Give one as "
            f"{TINY}DeepseekV3ForCausalLM or {TINY}./config.json."
        )
    try:
        names = json.loads(path.read_bytes())["architectures"]
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read {path}: {error}") from None
    except (LookupError, TypeError):
        names = None
    if not (isinstance(names, list) and names and isinstance(names[0], str)):
        raise UsageError(f'{path} has no list of "architectures", so it is no config of a model')
    return str(path.absolute())


@cache
def tiny_checkpoint(
    package: Path | None = None, family: str | None = None, head_size: int | None = None
) -> Path:
    """Return a tiny model with one MTP layer, cached by a hash of the code that writes it.

    By default it is a GLM-4.5, unless the engine in `package` has an MTP model only for ERNIE 4.5.
    `head_size` makes the whole model wider, so that its attention heads have that size.
    """
    family = family or _family_for(package)
    spec = importlib.util.find_spec("mtpref")
    assert spec is not None
    assert spec.origin is not None
    digest = hashlib.sha256()
    for path in sorted(Path(spec.origin).with_name("models").glob("*.py")):
        digest.update(path.read_bytes())

    sizes = ["--hidden-size", str(_TINY_HEADS * head_size)] if head_size else []
    name = f"{family}-heads-{head_size}" if head_size else family

    def write(folder: Path) -> None:
        shutil.rmtree(folder / "model", ignore_errors=True)
        output_of([sys.executable, "-m", "mtpref.tiny", family, folder / "model", *sizes])

    return cache_entry("models", f"{name}-{digest.hexdigest()[:12]}", write) / "model"


def _family_for(package: Path | None) -> str:
    paths = sorted(package.rglob("*mtp*.py")) if package else []
    sources = [path.read_bytes() for path in paths]
    for family, mtp_class in _MTP_CLASSES.items():
        if any(mtp_class.search(source) for source in sources):
            return family
    return next(iter(_MTP_CLASSES))
