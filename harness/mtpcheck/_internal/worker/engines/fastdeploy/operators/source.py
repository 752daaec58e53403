"""What a checkout's C++ says of an operator: its parameters, and whether it is still the code
that the stand-in was written from."""

import hashlib
import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mtpcheck._internal.static.index.signature import Signature
from mtpcheck._internal.worker.kernels.cuda.declarations import declarations, without_comments

_BINDINGS = "cpp_extensions.cc"
_KINDS = (
    ("optional", "optional tensor"),
    ("Optional", "optional tensor"),
    ("array", "array"),
    ("Tensor", "tensor"),
    ("string", "string"),
    ("bool", "bool"),
    ("float", "float"),
    ("int", "int"),
)


@dataclass(frozen=True)
class Declared:
    signature: Signature
    kinds: tuple[str, ...]  # of each parameter; empty if they cannot be read
    place: str


class Kernels:
    """The folder of GPU operators beside a FastDeploy package. A wheel has none."""

    def __init__(self, package: Path) -> None:
        self._package = package
        self._folder = package.parent / "custom_ops" / "gpu_ops"
        self._known = json.loads(Path(__file__).with_name("hashes.json").read_text())

    def declared(self, name: str, source: str) -> Declared | None:
        """Python calls the pybind function if there is one, and else Paddle's."""
        for file, found in ((_BINDINGS, self._bindings), (source, self._declarations(source))):
            if name in found:
                kind, line, signature, text = found[name]
                types = _bound_types(text, name) if kind == "pybind" else _listed_types(text, name)
                kinds = tuple(next((k for w, k in _KINDS if w in t), "") for t in types)
                readable = len(kinds) == len(signature.positional)
                return Declared(signature, kinds * readable, f"custom_ops/gpu_ops/{file}:{line}")
        return None

    def digest(self, sources: tuple[str, ...]) -> str | None:
        """Comments and layout do not count."""
        texts = [self._text(source) for source in sources]
        if not all(texts):
            return None
        return hashlib.sha256("".join("".join(texts).split()).encode()).hexdigest()[:12]

    def doubt(self, name: str, sources: tuple[str, ...]) -> str | None:
        """Why the stand-in may not do what this tree's operator does."""
        digest = self.digest(sources)
        if digest is None:
            return f"the C++ of {name} is not in {self._package.parent.name}/custom_ops"
        if digest not in self._known.get(name, ()):
            return f"the C++ of {name} (hash {digest}) is not the one that its stand-in follows"
        return None

    def _text(self, source: str) -> str:
        pattern, _, function = source.partition("::")
        paths = sorted(self._folder.glob(pattern))
        text = "".join(without_comments(path.read_bytes()) for path in paths)
        return "".join(re.findall(rf"\s{function}\(.*?\n}}", text, re.S)) if function else text

    @cached_property
    def _bindings(self) -> dict[str, tuple[str, int, Signature, str]]:
        return self._declarations(_BINDINGS)

    def _declarations(self, source: str) -> dict[str, tuple[str, int, Signature, str]]:
        path = self._folder / source
        content = path.read_bytes() if path.is_file() else b""
        text = without_comments(content)
        return {
            name: (kind, line, Signature(*signature), text)
            for kind, _, name, line, signature, _ in declarations(content)
            if signature is not None
        }


def _bound_types(text: str, name: str) -> list[str]:
    function = re.search(rf'\.def\(\s*"{name}"\s*,\s*&?\s*(\w+)', text)
    prototype = function and re.search(rf"[\w>]\s+{function[1]}\s*\(([^)]*)\)", text)
    parameters = prototype[1].split(",") if prototype else []
    return [re.sub(r"\w+\s*(=.*)?$", "", parameter.strip()) for parameter in parameters]


def _listed_types(text: str, name: str) -> list[str]:
    chain = re.search(rf"PD_BUILD_(?:STATIC_)?OP\s*\(\s*{name}\s*\)([^;]*)", text)
    lists = dict(re.findall(r"\.\s*(Inputs|Attrs)\s*\(\s*\{([^}]*)\}", chain[1] if chain else ""))
    inputs = re.findall(r'(Optional)?[\s(]*"\w+"', lists.get("Inputs", ""))
    attributes = re.findall(r'"\w+\s*:([^"]*)"', lists.get("Attrs", ""))
    return [optional or "Tensor" for optional in inputs] + attributes
