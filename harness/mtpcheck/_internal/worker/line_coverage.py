"""Records which lines of an engine's speculative code and changed files run, without tracing.

`sys.settrace` slows every function in the process, and Python 3.10 has nothing cheaper. So the few
files of interest are compiled with a probe before each statement of their functions:

    if drafts:                      hits["mtp.py:7"] = None
        verify(drafts)      -->     if drafts:
                                        hits["mtp.py:8"] = None
                                        verify(drafts)

A part of an expression that may be skipped, such as a branch of `a if b else c`, gets a probe of
its own if it has lines of its own. Line numbers stay as they are, and no file is changed.

A file that differs from the revision of `--since` also gets probes outside its functions, and
probes in its conditions.
"""

import ast
import builtins
import gc
import re
from collections.abc import Collection, Iterable, Iterator
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from mtpcheck._internal.worker.condition_probes import add_condition_probes
from mtpcheck._internal.worker.trace import TRACE

_HITS = "__mtpcheck_probes__"
#: A compiler such as Numba or Dynamo reads a function's bytecode, and might refuse a probe.
_COMPILING_DECORATOR = re.compile(r"jit|compile")
#: The parts of each kind of node that do not run every time that the node does.
_OPTIONAL_PARTS: dict[type[ast.AST], tuple[str, ...]] = {
    ast.Assert: ("msg",),
    ast.IfExp: ("body", "orelse"),
    ast.Lambda: ("body",),
    ast.ListComp: ("elt",),
    ast.SetComp: ("elt",),
    ast.GeneratorExp: ("elt",),
    ast.DictComp: ("key", "value"),
    ast.comprehension: ("ifs",),
    ast.ExceptHandler: ("type",),
    ast.match_case: ("guard",),
}

_covered_files: set[str] = set()
_changed_files: set[str] = set()
_load_plain_code = SourceFileLoader.get_code


def cover_changes(files: Collection[str]) -> None:
    """Probe every line of these files. Call it before they are imported."""
    _changed_files.clear()
    _changed_files.update(files)
    _install()


def cover(files: Collection[str]) -> None:
    """Add probes to these files, whether they have been imported already or will be later."""
    _covered_files.clear()
    _covered_files.update(set(files) - _changed_files)
    _install()
    imported: dict[str, list[FunctionType]] = {}
    gc.unfreeze()  # An engine may have frozen its objects, and `get_objects` leaves those out.
    for value in gc.get_objects():
        if type(value) is FunctionType and value.__code__.co_filename in _covered_files:
            imported.setdefault(value.__code__.co_filename, []).append(value)
    for filename, functions in imported.items():
        probed = {_identity(code): code for code in _nested_code(_compile(filename))}
        for function in functions:
            if function.__code__.co_name != "<lambda>":  # Several lambdas can share a line.
                function.__code__ = probed.get(_identity(function.__code__), function.__code__)


def add_probes(tree: ast.Module, filename: str, is_kernel: bool = False) -> None:
    """Put probes into `tree`, if `filename` is one of the covered or changed files."""
    if _has_probes(filename):
        is_changed = filename in _changed_files and not is_kernel
        _Prober(filename, is_changed).add_to_block(tree.body, in_function=False)
        ast.fix_missing_locations(tree)


def lines_of(probes: Iterable[str]) -> dict[str, list[int]]:
    """Return the lines that these probes stand for, by file."""
    lines: dict[str, list[int]] = {}
    for probe in probes:
        filename, _, numbers = probe.rpartition(":")
        lines.setdefault(filename, []).extend(map(int, numbers.split(",")))
    return lines


def _has_probes(filename: str) -> bool:
    return filename in _covered_files or filename in _changed_files


def _install() -> None:
    setattr(builtins, _HITS, TRACE.probes)
    SourceFileLoader.get_code = _load_code  # type: ignore[method-assign, assignment]


def _load_code(loader: SourceFileLoader, module: str) -> CodeType | None:
    if loader.path in _changed_files:
        TRACE.probes[f"{loader.path}:0"] = None  # Line 0 says that the file was imported.
    if _has_probes(loader.path):
        return _compile(loader.path)
    return _load_plain_code(loader, module)


def _compile(filename: str) -> CodeType:
    tree = ast.parse(Path(filename).read_bytes(), filename)
    add_probes(tree, filename)
    return compile(tree, filename, "exec", dont_inherit=True)


def _nested_code(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested_code(constant)


def _identity(code: CodeType) -> tuple[object, ...]:
    return code.co_name, code.co_firstlineno, code.co_freevars


class _Prober:
    """Changes the syntax tree of one file in place."""

    def __init__(self, filename: str, is_changed: bool) -> None:
        self._filename, self._is_changed = filename, is_changed

    def add_to_block(self, block: list[ast.stmt], in_function: bool, header: int = 0) -> None:
        """`header` is the line of the `def`, `except` or `case` that the block belongs to."""
        changed: list[ast.stmt] = []
        prologue: list[ast.stmt] = []  # These must stay the first statements.
        for number, statement in enumerate(block):
            self._add_to_inner_blocks(statement, in_function)
            # Outside functions, the line of a `def` counts only once the function is called.
            is_function = isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef)
            if not in_function and (is_function or not self._is_changed):
                changed.append(statement)
                continue
            if in_function and self._is_changed:
                add_condition_probes(statement, self._filename)
            lines = self._own_lines(statement)
            if number == 0 and header:
                lines.add(header)
            hit = ast.Subscript(ast.Name(_HITS, ast.Load()), self._key(lines), ast.Store())
            probe = ast.copy_location(ast.Assign([hit], ast.Constant(None)), statement)
            is_constant = isinstance(statement, ast.Expr) and type(statement.value) is ast.Constant
            is_future = isinstance(statement, ast.ImportFrom) and statement.module == "__future__"
            if is_future or (is_constant and number == 0):
                prologue.append(statement)
                changed.append(probe)
            else:
                changed += [probe, statement]
        block[:] = prologue + changed

    def _add_to_inner_blocks(self, statement: Any, in_function: bool) -> None:
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
            decorators = map(ast.unparse, statement.decorator_list)
            if not any(map(_COMPILING_DECORATOR.search, decorators)):
                self.add_to_block(statement.body, True, statement.lineno)
            return
        in_function = in_function and not isinstance(statement, ast.ClassDef)
        for name in ("body", "orelse", "finalbody"):
            self.add_to_block(getattr(statement, name, []), in_function)
        for handler in getattr(statement, "handlers", ()):
            self.add_to_block(handler.body, in_function, handler.lineno)
        for case in getattr(statement, "cases", ()):
            self.add_to_block(case.body, in_function, case.pattern.lineno)

    def _own_lines(self, root: ast.AST) -> set[int]:
        """Return the lines that run whenever `root` does, and probe its optional parts."""
        lines: set[int] = set()
        optional: list[tuple[ast.AST, ast.expr]] = []
        waiting = [root]
        while waiting:
            node = waiting.pop()
            # `a if b else c` starts on the line of `a`, which may not run.
            if isinstance(node, ast.stmt | ast.expr | ast.pattern) and type(node) is not ast.IfExp:
                lines.add(node.lineno)
            if isinstance(node, ast.Attribute) and node.end_lineno:
                lines.add(node.end_lineno)  # In a chain of calls, each name has its own line.
            parts = _optional_parts(node)
            optional += [(node, part) for part in parts]
            children = ast.iter_child_nodes(node)
            waiting += [c for c in children if c not in parts and not isinstance(c, ast.stmt)]
        for parent, part in optional:
            if extra := self._own_lines(part) - lines:
                _replace_child(parent, part, self._probed(part, extra))
        return lines

    def _probed(self, expression: ast.expr, lines: set[int]) -> ast.expr:
        """Return `hits.setdefault(key) or expression`, whose value is always the expression's."""
        record = ast.Attribute(ast.Name(_HITS, ast.Load()), "setdefault", ast.Load())
        probe = ast.Call(record, [self._key(lines)], [])
        return ast.copy_location(ast.BoolOp(ast.Or(), [probe, expression]), expression)

    def _key(self, lines: set[int]) -> ast.Constant:
        return ast.Constant(f"{self._filename}:{','.join(map(str, sorted(lines)))}")


def _optional_parts(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.BoolOp):
        return node.values[1:]
    parts: list[ast.expr] = []
    for name in _OPTIONAL_PARTS.get(type(node), ()):
        value = getattr(node, name)
        parts += filter(None, value if isinstance(value, list) else [value])
    return parts


def _replace_child(parent: ast.AST, old: ast.expr, new: ast.expr) -> None:
    for name, value in ast.iter_fields(parent):
        if value is old:
            setattr(parent, name, new)
        elif isinstance(value, list):
            value[:] = [new if item is old else item for item in value]
