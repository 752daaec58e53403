"""Finds the operators that a checkout's C++ declares, and binds calls as Python would see them."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mtpcheck._internal.worker.engines.protocol import OperatorError, UnsupportedError
from mtpcheck._internal.worker.kernels.cuda.declarations import (
    Declaration,
    declarations,
    prototype,
    without_comments,
)
from mtpcheck._internal.worker.kernels.cuda.signature import Signature

_NO_VALUE = ("py::none()", "nullptr", "std::nullopt", "paddle::none")
_LITERAL = re.compile(
    r'(?:std::string\()?("[^"\\]*")\)?|(true|false|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:e-?\d+)?)[fL]?'
)


@dataclass(frozen=True)
class Declared:
    """The declaration that a call from Python reaches."""

    declaration: Declaration
    signature: Signature
    #: The file that has the declaration, within the checkout.
    file: str
    #: The file that registers the operator with Paddle, if one does. It usually defines it too.
    paddle_file: str | None
    #: How many outputs it is registered with there, or else 0.
    output_count: int = 0

    @property
    def location(self) -> str:
        return f"{self.file}:{self.declaration.line}"

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        return (*self.signature.positional, *self.signature.keyword_only)

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """Return the arguments in declared order, or raise if the binding would refuse them."""
        values = self._in_order(args, kwargs)
        return list(map(_contiguous, values)) if self.declaration.kind == "paddle" else values

    def _in_order(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        names, signature = self.parameters, self.signature
        if not kwargs and len(args) == len(signature.positional) == len(names):
            return list(args)
        keyword_names = names[max(len(args), signature.positional_only) :]
        if unknown := sorted(set(kwargs) - set(keyword_names)):
            raise self.refusal(f"takes no keyword '{unknown[0]}' here")
        rest = names[len(args) :]
        if len(args) > len(signature.positional) or set(rest) - {*kwargs, *signature.optional}:
            raise self.refusal(f"takes {len(names)} arguments, not {len(args) + len(kwargs)}")
        return [*args, *(kwargs[name] if name in kwargs else self._default(name) for name in rest)]

    def _default(self, name: str) -> Any:
        text = dict(self.declaration.defaults).get(name, "")
        if text in _NO_VALUE:
            return None
        literal = _LITERAL.fullmatch(text)
        if not literal:
            raise UnsupportedError(
                f"{self.declaration.name} cannot run: the default of '{name}' is not a literal "
                f"({self.location})"
            )
        return json.loads(literal[1] or literal[2])

    def refusal(self, problem: str) -> OperatorError:
        return OperatorError(
            f"{self.declaration.name}() {problem}; it is declared at {self.location}"
        )


def _contiguous(value: Any) -> Any:
    """Unlike pybind, Paddle passes a copy of a strided tensor, so writes to it are lost."""
    if isinstance(value, list):
        return list(map(_contiguous, value))
    is_strided = hasattr(value, "is_contiguous") and not value.is_contiguous()
    return value.clone() if is_strided else value


def declared_operators(sources: Mapping[str, bytes]) -> dict[str, Declared]:
    """Python calls an operator's pybind function if it has one, and otherwise Paddle's."""
    found = [(file, entry) for file, content in sources.items() for entry in declarations(content)]
    registered = {
        entry.name: (file, entry.output_count) for file, entry in found if entry.kind == "paddle"
    }
    operators = {}
    for file, entry in sorted(found, key=lambda pair: pair[1].kind == "pybind"):
        signature = entry.signature
        paddle_file, output_count = registered.get(entry.name, (None, 0))
        if signature is None and entry.kind == "pybind" and paddle_file is not None:
            signature = prototype(without_comments(sources[paddle_file]), entry.function)
        if signature is not None:
            operators[entry.name] = Declared(entry, signature, file, paddle_file, output_count)
    return operators
