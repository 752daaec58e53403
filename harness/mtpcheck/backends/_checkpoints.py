"""The checkpoint that real engines generate with when the user brings none."""

import hashlib
import importlib.util
import shutil
import sys
from functools import cache
from pathlib import Path

from mtpcheck.backends._cache import entry, output_of


@cache
def tiny_checkpoint() -> Path:
    """A tiny GLM-4.5 with one MTP layer. It is named by the code that writes it."""
    spec = importlib.util.find_spec("mtpref")
    assert spec is not None
    assert spec.origin is not None
    digest = hashlib.sha256()
    for path in sorted(Path(spec.origin).with_name("models").glob("*.py")):
        digest.update(path.read_bytes())

    def write(folder: Path) -> None:
        shutil.rmtree(folder / "model", ignore_errors=True)
        output_of([sys.executable, "-m", "mtpref.tiny", "glm4_moe", folder / "model"])

    return entry("models", f"glm4_moe-{digest.hexdigest()[:12]}", write) / "model"
