"""A function of the interpreted source, which is parsed and prepared when it is first called."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Protocol

from mtpcheck._internal.worker.kernels.cuda.faults import NotInterpretedError
from mtpcheck._internal.worker.kernels.cuda.includes import SourceTree
from mtpcheck._internal.worker.kernels.cuda.machine import Callee, Machine
from mtpcheck._internal.worker.kernels.cuda.numbers import Value
from mtpcheck._internal.worker.kernels.cuda.parser_client import ParserClient
from mtpcheck._internal.worker.kernels.cuda.places import Node
from mtpcheck._internal.worker.kernels.cuda.statements import Body, Statements
from mtpcheck._internal.worker.kernels.cuda.threads import Frame, Grid, Threads


class Library(Protocol):
    """What the functions of one program share."""

    tree: SourceTree
    machine: Machine
    parser: ParserClient
    hits: dict[str, None]
    functions: dict[tuple[str, str], "Function"]

    def definitions(self, name: str) -> list["Function"]: ...


class Function:
    def __init__(self, library: Library, file: str, chain: tuple[str, ...]) -> None:
        """`chain` leads from a function's name through its callees to this one."""
        self.library, self.file, self.chain = library, file, chain

    @cached_property
    def lowered(self) -> Any:
        """The parser's output, or None if the file does not define the function."""
        return self.library.parser.lowered(self.file, self.chain)

    @property
    def parameter_types(self) -> list[str]:
        types: list[str] = self._readable["parameter_types"]
        return types

    def run(self, grid: Grid, threads: Threads, arguments: Sequence[Value]) -> Value:
        body, slot_count = self._prepared
        return body(Frame(grid, threads, [None] * slot_count), arguments)

    @property
    def _readable(self) -> Any:
        lowered = self.lowered
        if "refused" in lowered:
            place = (
                f"{lowered['path']}:{lowered['line']}"
                if lowered["path"]
                else self.library.machine.site
            )
            raise NotInterpretedError(
                f"the CUDA interpreter does not know {lowered['refused']} ({place})"
            )
        return lowered

    @cached_property
    def _prepared(self) -> tuple[Body, int]:
        lowered = self._readable
        body = _Preparation(self).body(lowered["parameters"], lowered["body"])
        return body, len(lowered["slots"])


class _External:
    """A function that one file declares and another defines. It is looked for when it is called."""

    def __init__(self, library: Library, name: str, symbol: str) -> None:
        """`symbol` is the mangled name, which a linker would look for."""
        self._library, self._name, self._symbol = library, name, symbol

    @property
    def parameter_types(self) -> list[str]:
        return self._definition.parameter_types

    def run(self, grid: Grid, threads: Threads, arguments: Sequence[Value]) -> Value:
        return self._definition.run(grid, threads, arguments)

    @cached_property
    def _definition(self) -> Function:
        definitions = self._library.definitions(self._name)
        found = [function for function in definitions if function.lowered["symbol"] == self._symbol]
        # A definition that cannot be read may have lost its parameters' types.
        found = found or [function for function in definitions if "refused" in function.lowered]
        if len(found) != 1:
            self._library.machine.refuse(f"where {self._name} is defined")
        return found[0]


class _Preparation(Statements):
    def __init__(self, function: Function) -> None:
        super().__init__(function.library.machine, function.lowered, function.library.hits)
        self._owner, self.file = function, function.file

    def callee(self, node: Node) -> Callee:
        kind, key, library = node[0], node[1], self._owner.library
        if kind == "external":
            return _External(library, *node[1:])
        new = Function(library, self.file, (*self._owner.chain, key))
        return library.functions.setdefault((self.file, key), new)

    def probe(self, lines: list[int]) -> str:
        path = self._owner.library.tree.root / self._owner.lowered["path"]
        return f"{path}:{','.join(map(str, lines))}"
