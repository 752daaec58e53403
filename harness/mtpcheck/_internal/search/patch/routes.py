"""Says what must happen for a line of an engine to run.

A route lists the hurdles between the start of a function and one of its lines:

    def verify(drafts, top_k):     the function is called
        if not drafts:
            return                 `drafts` holds
        for draft in drafts:       the loop runs
            if top_k == 7:         `top_k == 7` holds
                reject(draft)

Each hurdle has a line that runs once it is passed, so line coverage shows where scenarios stop.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mtpcheck._internal.search.patch.parsing import parse

Function = ast.FunctionDef | ast.AsyncFunctionDef
NEVER_CALLED = "the function was never called"
_EXITS = (ast.Return, ast.Raise, ast.Continue, ast.Break)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.GeneratorExp, ast.DictComp)
#: The worker puts no probes into a function with such a decorator, unless it is a Triton kernel.
_COMPILING_DECORATOR = re.compile(r"jit|compile")
_MOST_CALL_SITES = 8
_OPPOSITES: dict[type[ast.cmpop], type[ast.cmpop]] = {
    ast.Eq: ast.NotEq, ast.Is: ast.IsNot, ast.In: ast.NotIn, ast.Lt: ast.GtE, ast.Gt: ast.LtE,
}  # fmt: skip
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}


@dataclass(frozen=True)
class Hurdle:
    """One thing that must happen on the way to a line."""

    #: The line that decides it, and a line that runs once it has happened.
    line: int
    passed_at: int
    #: The condition as source text, or else in words why the hurdle was not passed.
    guard: str
    #: The expression that decides it, if there is one, and the truth value that it must have.
    test: ast.expr | None = None
    wanted: bool = True
    #: Whether only a crash can keep it from happening.
    is_certain: bool = False


class Source:
    """One Python file of the engine."""

    def __init__(self, path: Path) -> None:
        self.filename = str(path)
        self.tree = parse(path)
        self._parents: dict[ast.AST, ast.AST] = {}
        self._outermost: dict[int, ast.AST] = {}
        #: The calls in the file, by the name of what they call.
        self.calls: dict[str, list[ast.Call]] = defaultdict(list)
        for node in ast.walk(self.tree):
            self._parents.update(dict.fromkeys(ast.iter_child_nodes(node), node))
            if isinstance(node, ast.stmt | ast.expr | ast.pattern | ast.ExceptHandler):
                if not isinstance(node, ast.IfExp):
                    self._outermost.setdefault(node.lineno, node)
                if isinstance(node, ast.Call):
                    self.calls[_called_name(node.func)].append(node)

    def node_at(self, line: int) -> ast.AST:
        """Return the outermost node that starts on a line. A signature stands for its function."""
        node = self._outermost[line]
        statement = next(n for n in self.ancestors(node) if isinstance(n, ast.stmt))
        return statement.body[0] if isinstance(statement, Function) else node

    def probed_line(self, line: int) -> int:
        """Return the line whose probe shows that this line has had its effect."""
        node = self.node_at(line)
        return line if node is self._outermost[line] else _first_line(node)

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        """Yield the node and all that enclose it, the innermost first."""
        yield node
        while node := self._parents.get(node):  # type: ignore[assignment]
            yield node

    def function_of(self, node: ast.AST) -> Function | None:
        return next((n for n in self.ancestors(node) if isinstance(n, Function)), None)

    def name_of(self, node: ast.AST) -> str:
        """Return the qualified name of the function or class that holds the node."""
        names = [n.name for n in self.ancestors(node) if isinstance(n, Function | ast.ClassDef)]
        return ".".join(reversed(names))

    def compiler_of(self, node: ast.AST) -> str | None:
        """Return the decorator that keeps probes out of the node's function, if it has one."""
        functions = (n for n in self.ancestors(node) if isinstance(n, Function))
        decorators = [ast.unparse(d) for function in functions for d in function.decorator_list]
        if any("triton" in text for text in decorators):
            return None
        compilers = filter(_COMPILING_DECORATOR.search, decorators)
        return next((text.partition("(")[0] for text in compilers), None)

    def route_to(self, node: ast.AST) -> list[Hurdle]:
        """List the hurdles from the start of the node's function or module, in order."""
        route: list[Hurdle] = []
        for child in self.ancestors(node):
            parent = self._parents.get(child)
            if parent is None or (isinstance(child, Function) and child is not node):
                break
            route[:0] = _hurdles(self._parents.get(parent), parent, child)
        return route


class Sources:
    """The Python files that have probes. Each is parsed when it is first needed."""

    def __init__(self, filenames: Iterable[str]) -> None:
        self._filenames = [name for name in sorted(filenames) if name.endswith(".py")]
        self._parsed: dict[str, Source] = {}

    def __getitem__(self, filename: str) -> Source:
        if filename not in self._parsed:
            self._parsed[filename] = Source(Path(filename))
        return self._parsed[filename]

    def call_sites(self, source: Source, function: Function) -> list[tuple[Source, ast.Call]]:
        """Return the calls of anything with the function's name, those in its own file first."""
        *enclosing, name = source.name_of(function).split(".")
        if enclosing and name in ("__init__", "__post_init__"):
            name = enclosing[-1]  # A constructor is called by the name of its class.
        sites = []
        for filename in sorted(self._filenames, key=lambda other: other != source.filename):
            with suppress(SyntaxError, ValueError, OSError):  # The source checks report these.
                other = self[filename]
                sites += [(other, call) for call in other.calls.get(name, ())]
        outside = [(other, call) for other, call in sites if other.function_of(call) != function]
        return outside[:_MOST_CALL_SITES]


def _called_name(function: ast.expr) -> str:
    if isinstance(function, ast.Subscript):  # A kernel is launched as `kernel[grid](...)`.
        return _called_name(function.value)
    return str(getattr(function, "attr", getattr(function, "id", "")))


def _first_line(node: Any) -> int:
    """Return a line that is recorded whenever the node runs."""
    if isinstance(node, ast.IfExp):
        return _first_line(node.test)
    if isinstance(node, ast.ExceptHandler | ast.match_case):
        return _first_line(node.body[0])
    return int(node.lineno)


def _hurdles(grandparent: Any, parent: Any, child: Any) -> Iterator[Hurdle]:
    """Yield the hurdles between the start of `parent` and the start of its child."""
    name, siblings = next(
        (name, value if isinstance(value, list) else [value])
        for name, value in ast.iter_fields(parent)
        if value is child or (isinstance(value, list) and child in value)
    )
    earlier = siblings[: siblings.index(child)]
    if isinstance(child, ast.stmt):
        # Outside functions, a `def` has no probe: its line is recorded when it is called.
        block = [s for s in earlier if not isinstance(s, Function)] + [child]
        yield from _entry(grandparent, parent, name, _first_line(block[0]))
        yield from map(_after, block, block[1:])
    elif isinstance(parent, ast.BoolOp):
        for operand, following in zip(earlier, siblings[1:], strict=False):
            yield _condition(operand, isinstance(parent.op, ast.And), _first_line(following))
    elif isinstance(parent, _COMPREHENSIONS) and name != "generators":
        for loop in parent.generators:
            yield from (_condition(test, True, _first_line(child)) for test in loop.ifs)
            yield _loop(loop, _first_line(child))
    elif isinstance(parent, ast.comprehension) and name == "ifs":
        yield _loop(parent, _first_line(child))
    elif isinstance(child, ast.ExceptHandler):
        yield from _entry(parent, child, "body", _first_line(child))
    elif isinstance(parent, ast.match_case):
        yield from _entry(grandparent, parent, "body", _first_line(parent))
    elif isinstance(child, ast.expr) and name in ("body", "orelse", "msg"):
        yield from _entry(grandparent, parent, name, _first_line(child))


def _entry(grandparent: Any, parent: Any, block: str, first: int) -> Iterator[Hurdle]:
    """Yield what must happen for a block of `parent` to begin, at the line `first`."""
    if isinstance(parent, Function | ast.Lambda):
        yield Hurdle(parent.lineno, first, NEVER_CALLED)
    elif isinstance(parent, ast.If | ast.IfExp | ast.While | ast.Assert):
        yield _condition(parent.test, block == "body", first)
    elif isinstance(parent, ast.For | ast.AsyncFor) and block == "body":
        yield _loop(parent, first)
    elif isinstance(parent, ast.ExceptHandler):
        caught = ast.unparse(parent.type) if parent.type else "exception"
        yield Hurdle(parent.lineno, first, f"no {caught} was raised")
    elif isinstance(parent, ast.match_case):
        text = f"{ast.unparse(grandparent.subject)} matches {ast.unparse(parent.pattern)}"
        if parent.guard:
            text += f" and {ast.unparse(parent.guard)}"
        yield Hurdle(parent.pattern.lineno, first, text, parent.guard)
    elif block == "orelse":
        yield Hurdle(
            parent.lineno, first, f"the block at line {parent.lineno} never ran to its end"
        )


def _after(statement: ast.stmt, following: ast.stmt) -> Hurdle:
    """Return what must happen for one statement to be followed by the next."""
    line, passed_at = statement.lineno, following.lineno
    if isinstance(statement, ast.If):
        for block, wanted in ((statement.body, False), (statement.orelse, True)):
            if block and isinstance(block[-1], _EXITS):
                return _condition(statement.test, wanted, passed_at)
    if isinstance(statement, ast.Assert):
        return _condition(statement.test, True, passed_at)
    if any(isinstance(node, _EXITS) for node in ast.walk(statement)):
        return Hurdle(line, passed_at, f"the statement at line {line} always left the block")
    guard = f"a crash came before it: line {line} never finished"
    return Hurdle(line, passed_at, guard, is_certain=True)


def _loop(loop: ast.For | ast.AsyncFor | ast.comprehension, passed_at: int) -> Hurdle:
    text = f"the loop over {ast.unparse(loop.iter)} never ran"
    return Hurdle(loop.iter.lineno, passed_at, text, loop.iter)


def _condition(test: ast.expr, wanted: bool, passed_at: int) -> Hurdle:
    text = ast.unparse(test if wanted else _negated(test))
    return Hurdle(test.lineno, passed_at, text, test, wanted)


def _negated(test: ast.expr) -> ast.expr:
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return test.operand
    if isinstance(test, ast.Compare) and len(test.ops) == 1:
        return ast.Compare(test.left, [_OPPOSITES[type(test.ops[0])]()], test.comparators)
    return ast.UnaryOp(ast.Not(), test)
