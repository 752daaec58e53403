"""Reads what a FastDeploy checkout's C++ says about an operator.

That is the operator's parameters, and whether its code is still the version from which the Python
stand-in was written.
"""

import hashlib
import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mtpcheck._internal.worker.kernels.cuda.declarations import (
    Declaration,
    declarations,
    without_comments,
)
from mtpcheck._internal.worker.kernels.cuda.signature import Signature

_BINDINGS = "cpp_extensions.cc"
# The kind of a parameter is given by the first of these words that its C++ type contains.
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
    """An operator's parameters, and where they are declared."""

    signature: Signature
    kinds: tuple[str, ...]  # the kind of each parameter; empty if the types cannot be read
    location: str  # "path:line"


@dataclass(frozen=True)
class _SourceFile:
    text: str  # without comments
    declarations: dict[str, Declaration]  # those with a readable signature, by operator name


def operator_sources(package: Path) -> Path:
    """Return the folder in which a checkout has its C++, given its `fastdeploy` package."""
    return package.with_name("custom_ops")


class Kernels:
    """The GPU operator sources beside a FastDeploy package. An installed wheel has none."""

    def __init__(self, package: Path) -> None:
        self._package = package
        self._folder = operator_sources(package) / "gpu_ops"
        self._known_hashes = json.loads(Path(__file__).with_name("hashes.json").read_text())

    def follow_moves(self, name: str, sources: tuple[str, ...]) -> tuple[str, ...]:
        """Return where an operator's sources are in this checkout. The first one declares it."""
        return tuple(
            self._follow_move(source, Path(source).stem if index else name)
            for index, source in enumerate(sources)
        )

    def _follow_move(self, source: str, operator: str) -> str:
        """Find a missing file by the operator that it declares, or else by its own name."""
        pattern, separator, function = source.partition("::")
        if any(self._folder.glob(pattern)):
            return source
        if len(declaring := self._declaring_files.get(operator, [])) == 1:
            moved = declaring[0]
        elif len(folders := {path.parent for path in self._folder.rglob(Path(pattern).name)}) == 1:
            moved = folders.pop() / Path(pattern).name
        else:
            return source
        return f"{moved.relative_to(self._folder).as_posix()}{separator}{function}"

    @cached_property
    def _declaring_files(self) -> dict[str, list[Path]]:
        """The files that have a `PD_BUILD_OP` for each operator."""
        files: dict[str, list[Path]] = {}
        for path in filter(Path.is_file, self._folder.rglob("*.c*")):
            for name in {d.name for d in declarations(path.read_bytes()) if d.kind == "paddle"}:
                files.setdefault(name, []).append(path)
        return files

    def declared(self, name: str, source: str) -> Declared | None:
        """Find an operator's declaration in the pybind bindings, or else in the file `source`.

        Python calls the pybind function if there is one, and Paddle's generated one otherwise.
        """
        for path, file in ((_BINDINGS, self._bindings), (source, self._read(source))):
            declaration = file.declarations.get(name)
            if declaration is None or declaration.signature is None:
                continue
            read_types = _pybind_types if declaration.kind == "pybind" else _paddle_types
            kinds = tuple(map(_kind_of, read_types(file.text, name)))
            if len(kinds) != len(declaration.signature.positional):
                kinds = ()
            location = f"custom_ops/gpu_ops/{path}:{declaration.line}"
            return Declared(declaration.signature, kinds, location)
        return None

    def digest(self, sources: tuple[str, ...]) -> str | None:
        """Hash some sources, ignoring comments and whitespace. None if one is missing."""
        texts = [self._text(source) for source in sources]
        if not all(texts):
            return None
        return hashlib.sha256("".join("".join(texts).split()).encode()).hexdigest()[:12]

    def doubt(self, name: str, sources: tuple[str, ...]) -> str | None:
        """Why the stand-in may differ from this checkout's operator, or None if it matches."""
        digest = self.digest(sources)
        if digest is None:
            return f"the C++ of {name} is not in {self._package.parent.name}/custom_ops"
        if digest not in self._known_hashes.get(name, ()):
            return f"the C++ of {name} (hash {digest}) is not the one that its stand-in follows"
        return None

    def _text(self, source: str) -> str:
        """The code that `source` names: a glob pattern, optionally followed by `::function`."""
        pattern, _, function = source.partition("::")
        paths = sorted(self._folder.glob(pattern))
        text = "".join(without_comments(path.read_bytes()) for path in paths)
        return "".join(re.findall(rf"\s{function}\(.*?\n}}", text, re.S)) if function else text

    @cached_property
    def _bindings(self) -> _SourceFile:
        return self._read(_BINDINGS)

    def _read(self, source: str) -> _SourceFile:
        path = self._folder / source
        content = path.read_bytes() if path.is_file() else b""
        readable = {
            declaration.name: declaration
            for declaration in declarations(content)
            if declaration.signature is not None
        }
        return _SourceFile(without_comments(content), readable)


def _kind_of(cpp_type: str) -> str:
    return next((kind for word, kind in _KINDS if word in cpp_type), "")


def _pybind_types(text: str, name: str) -> list[str]:
    """The parameter types of the C++ function that pybind exports under a name."""
    function = re.search(rf'\.def\(\s*"{name}"\s*,\s*&?\s*(\w+)', text)
    prototype = function and re.search(rf"[\w>]\s+{function[1]}\s*\(([^)]*)\)", text)
    parameters = prototype[1].split(",") if prototype else []
    return [re.sub(r"\w+\s*(=.*)?$", "", parameter.strip()) for parameter in parameters]


def _paddle_types(text: str, name: str) -> list[str]:
    """The types of the inputs and attributes of a `PD_BUILD_OP`."""
    chain = re.search(rf"PD_BUILD_(?:STATIC_)?OP\s*\(\s*{name}\s*\)([^;]*)", text)
    lists = dict(re.findall(r"\.\s*(Inputs|Attrs)\s*\(\s*\{([^}]*)\}", chain[1] if chain else ""))
    inputs = re.findall(r'(Optional)?[\s(]*"\w+"', lists.get("Inputs", ""))
    attributes = re.findall(r'"\w+\s*:([^"]*)"', lists.get("Attrs", ""))
    return [optional or "Tensor" for optional in inputs] + attributes
