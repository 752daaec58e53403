"""Gives FastDeploy each operator that it imports: a stand-in if there is one, or else its C++."""

import hashlib
import json
from collections.abc import Callable
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from mtpcheck._internal.worker.engines.fastdeploy.operators.changed_output import (
    ChangedOutputOperator,
)
from mtpcheck._internal.worker.engines.fastdeploy.operators.declared import (
    Declared,
    declared_operators,
)
from mtpcheck._internal.worker.engines.fastdeploy.operators.interpreted import InterpretedOperator
from mtpcheck._internal.worker.engines.fastdeploy.operators.registry import STAND_INS
from mtpcheck._internal.worker.engines.fastdeploy.operators.stand_in_calls import StandInOperator
from mtpcheck._internal.worker.engines.fastdeploy.spec import FASTDEPLOY
from mtpcheck._internal.worker.kernels.cuda.declarations import without_comments
from mtpcheck._internal.worker.kernels.cuda.includes import SourceTree
from mtpcheck._internal.worker.kernels.cuda.program import Program
from mtpcheck._internal.worker.trace import TRACE

#: The modules that register stand-ins when they are imported.
_STAND_IN_MODULES = ("copies", "layers", "output", "sampling")


class Catalogue:
    """The operators beside a FastDeploy package. An installed wheel has no C++, so it has few."""

    def __init__(self, package: Path) -> None:
        for module in _STAND_IN_MODULES:
            import_module(f"{__package__}.{module}")
        tree = SourceTree(package.parent, FASTDEPLOY.kernel_folders)
        self.program = Program(tree, TRACE.note_fault, TRACE.probes)
        self.operator = cache(self._operator)

    @cached_property
    def declared(self) -> dict[str, Declared]:
        return declared_operators(self.program.sources)

    def _operator(self, name: str) -> Callable[..., Any] | None:
        declared = self.declared.get(name)
        receiver = self.declared.get(name.replace("save", "get"))
        if declared and receiver and name in self._outdated and STAND_INS[name].transport:
            return ChangedOutputOperator(declared, receiver, self.program)
        if name in STAND_INS:
            return StandInOperator(name, declared)
        return InterpretedOperator(declared, self.program) if declared else None

    def stand_ins(self) -> list[str]:
        """Say in words which operators are stood in for, and whose C++ has changed since."""
        names = [
            name for name in sorted(STAND_INS) if isinstance(self.operator(name), StandInOperator)
        ]
        lines = [f"these operators, as NumPy functions: {', '.join(names)}"]
        if changed := ", ".join(name for name in names if name in self._outdated):
            lines.append(f"these stand-ins follow another version of their C++: {changed}")
        return lines

    @cached_property
    def _outdated(self) -> list[str]:
        """The stand-ins whose C++ is not a version that they were written from."""
        known = json.loads(Path(__file__).with_name("hashes.json").read_text())
        return [
            name
            for name, stand_in in sorted(STAND_INS.items())
            if stand_in.sources
            and name in self.declared
            and self.digest(stand_in.sources) not in known[name]
        ]

    def digest(self, patterns: tuple[str, ...]) -> str:
        """Hash the files that the patterns match, without their comments and layout."""
        folder = self.program.tree.root / FASTDEPLOY.kernel_folders[0]
        paths = [path for pattern in patterns for path in sorted(folder.glob(pattern))]
        text = "".join(without_comments(path.read_bytes()) for path in paths)
        return hashlib.sha256("".join(text.split()).encode()).hexdigest()[:12]
