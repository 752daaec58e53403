"""Reads a scanned tree, to describe the code at a finding and to see what became of old code."""

import ast
import hashlib
import posixpath
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from mtpcheck._internal.results.model import SOURCE_CHECKS, Finding

MODULE_SCOPE = "<module>"
_NOT_ABOUT_A_CALL = ("frozen-field", "missing-attribute")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass(frozen=True)
class Callee:
    """A definition that a call fails for. `file` is relative to the folder of the call's file."""

    name: str
    file: str


@dataclass(frozen=True)
class Fingerprint:
    """The code at a source finding, described so that it can be recognised after a change.

    It holds no line number and no source text, and formatting does not affect it.
    """

    scope: str  # the enclosing function, such as "Runner.step"; for `init`, the class
    #: The name that is called, `.name` for an attribute, or else a hash of the statement. It is
    #: empty for `init`.
    key: str
    #: How often `key` occurs in the scope, and which of those occurrences is the finding's.
    uses: int = 1
    position: int = 0
    text: str = ""  # a hash of the call or the statement
    shape: str = ""  # the same, with every name left out
    problems: int = 0  # how many things are wrong with a call
    callees: tuple[Callee, ...] = ()


class SourceTree:
    """The files under the folder that the paths of findings are relative to.

    `covers` says whether the scan reports on a path, or would if the file existed. `contents`
    overrides the disk for the absolute paths that it names.
    """

    def __init__(
        self,
        root: Path,
        covers: Callable[[str], bool] = lambda path: True,
        contents: Mapping[str, bytes] | None = None,
    ) -> None:
        self.root, self.covers, self._contents = root, covers, contents or {}
        self._scopes: dict[str, dict[str, list[ast.AST]] | None] = {}
        self._parsed: dict[bytes, dict[str, list[ast.AST]] | None] = {}  # by content

    def share_files_with(self, other: "SourceTree") -> None:
        """Parse the files that two versions of a tree have in common only once."""
        self._parsed = other._parsed

    def fingerprint(self, finding: Finding) -> Fingerprint | None:
        """Describe the code at a source finding. Returns None if it cannot be found."""
        if finding.check not in SOURCE_CHECKS or not finding.path or not finding.line:
            return None
        scopes, line = self._scopes_of(finding.path) or {}, finding.line
        holding = [name for name, nodes in scopes.items() if any(_spans(n, line) for n in nodes)]
        scope = max(holding, key=len, default=MODULE_SCOPE)
        is_call = finding.check == "calls" and finding.rule not in _NOT_ABOUT_A_CALL
        nodes = [*scopes.get(scope, ()), *self._nodes(finding.path, scope)]
        node: ast.AST | None = _call_at(nodes, finding) if is_call else None
        is_call = node is not None
        if finding.rule == "missing-attribute":
            node = _attribute_at(nodes, finding)
        node = node or _statement_at(nodes, line)
        if node is None:
            return None
        text = _digest(ast.dump(node))
        if finding.check == "init":
            return Fingerprint(scope.rpartition(".")[0] or scope, "", 1, 0, text, _shape(node))
        key = _called_name(node) if isinstance(node, ast.Call) else f"#{text}"
        if isinstance(node, ast.Attribute):
            key = f".{node.attr}"
        alike = self._occurrences(finding.path, scope, key)
        position = alike.index(node) if node in alike else 0
        problems = finding.message.count(", and ") + 1 if is_call else 0
        return Fingerprint(
            scope, key, len(alike), position, text, _shape(node), problems, _callees(finding)
        )

    def uses(self, path: str, scope: str, key: str) -> int | None:
        """How often a fingerprint's key occurs in a scope, or None if the file cannot be parsed."""
        if (scopes := self._scopes_of(path)) is None:
            return None
        return len(self._occurrences(path, scope, key)) if key else int(scope in scopes)

    def defines(self, path: str, name: str) -> bool:
        """Whether a file has a function, class or operator of that name, as far as can be told."""
        if not path.endswith(".py"):
            return self.mentions(path, name)
        scopes = self._scopes_of(path)
        return scopes is None or any(f".{scope}".endswith(f".{name}") for scope in scopes)

    def mentions(self, path: str, name: str, lines: slice = slice(None)) -> bool:
        text = b"\n".join(self._read(path).splitlines()[lines]).decode(errors="replace")
        return re.search(rf"\b{re.escape(name)}\b", text) is not None

    def refers_to(self, path: str, scope: str, name: str) -> bool:
        """Whether the code of a scope uses a name, or an attribute of that name."""
        return any(_last_name(node) == name for node in self._nodes(path, scope))

    def owners(self, path: str, name: str) -> set[tuple[str, str]]:
        """The file and class of each attribute of a name, in the top-level folder of `path`.

        A class that itself has the name is given as two empty strings.
        """
        folder = self.root if (self.root / "__init__.py").is_file() else None
        folder = folder or self.root / (path.partition("/")[0] if "/" in path else "")
        owners = set()
        for file in (file.relative_to(self.root).as_posix() for file in folder.rglob("*.py")):
            scopes = self._scopes_of(file) if name.encode() in self._read(file) else None
            for scope, (node, *_) in (scopes or {}).items():
                if isinstance(node, ast.ClassDef) and node.name == name:
                    owners.add(("", ""))
                elif isinstance(node, ast.ClassDef) and name in _attributes(node):
                    owners.add((file, scope))
        return owners

    def _occurrences(self, path: str, scope: str, key: str) -> list[ast.AST]:
        nodes = self._nodes(path, scope)
        if key.startswith("#"):
            return [n for n in nodes if _is_simple(n) and f"#{_digest(ast.dump(n))}" == key]
        if key.startswith("."):
            return [n for n in nodes if isinstance(n, ast.Attribute) and n.attr == key[1:]]
        return [node for node in nodes if isinstance(node, ast.Call) and _called_name(node) == key]

    def _nodes(self, path: str, scope: str) -> list[ast.AST]:
        """The nodes of a scope in source order, without those of the scopes inside it."""
        nodes, stack = [], list((self._scopes_of(path) or {}).get(scope, ()))[::-1]
        while stack:
            nodes.append(node := stack.pop())
            children = [c for c in ast.iter_child_nodes(node) if not isinstance(c, _SCOPES)]
            stack += reversed(children)
        return nodes

    def _scopes_of(self, path: str) -> dict[str, list[ast.AST]] | None:
        """A file's functions and classes by dotted name. A missing file has none."""
        if path not in self._scopes:
            content = self._read(path)
            if content not in self._parsed:
                self._parsed[content] = _parse_scopes(content)
            self._scopes[path] = self._parsed[content]
        return self._scopes[path]

    def _read(self, path: str) -> bytes:
        file = Path(posixpath.normpath(self.root / path))
        try:
            if str(file) in self._contents:
                return self._contents[str(file)]
            return file.read_bytes() if file.is_file() else b""
        except (OSError, ValueError):
            return b"\0"  # which cannot be parsed


def subject_parts(subject: str) -> tuple[str, str, tuple[str, ...]]:
    """Split the subject of a source finding into its scope, its callee and the names at fault.

    "Runner.step: propose(ids, mask) #2" gives ("Runner.step", "propose", ("ids", "mask")), and
    "build: meta.lens" gives ("build", "", ("meta", "lens")).
    """
    scope, _, rest = subject.partition(" #")[0].partition(": ")
    callee, _, names = rest.rpartition("(")
    return scope, callee, tuple(re.findall(r"[^\s.,()]+", names))


def _callees(finding: Finding) -> tuple[Callee, ...]:
    root = "/_" * 32  # Any folder will do, if it is deep enough for paths that begin with "..".
    folder = posixpath.dirname(f"{root}/{finding.path}")
    return tuple(
        Callee(note.text.partition("(")[0], posixpath.relpath(f"{root}/{note.path}", folder))
        for note in finding.notes
        if note.label == "defined at" and note.text and note.path
    )


def _parse_scopes(content: bytes) -> dict[str, list[ast.AST]] | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            module = ast.parse(content)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    scopes: dict[str, list[ast.AST]] = {MODULE_SCOPE: [module]} if module.body else {}
    for name, node in _definitions(module, ""):
        scopes.setdefault(name, []).append(node)
    return scopes


def _definitions(node: ast.AST, prefix: str) -> Iterator[tuple[str, ast.AST]]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _SCOPES):
            yield prefix + child.name, child
            yield from _definitions(child, f"{prefix}{child.name}.")
        elif not isinstance(child, ast.expr) and not _is_simple(child):
            yield from _definitions(child, prefix)


def _spans(node: ast.AST, line: int) -> bool:
    if not isinstance(node, _SCOPES):
        return False
    first = min(part.lineno for part in (node, *node.decorator_list))
    return first <= line <= (node.end_lineno or first)


def _call_at(nodes: list[ast.AST], finding: Finding) -> ast.Call | None:
    calls = [node for node in nodes if isinstance(node, ast.Call) and node.lineno == finding.line]
    named = [call for call in calls if _called_name(call) == subject_parts(finding.subject)[1]]
    return next(iter(named or calls), None)


def _attribute_at(nodes: list[ast.AST], finding: Finding) -> ast.Attribute | None:
    name = subject_parts(finding.subject)[2][-1:]
    attributes = (node for node in nodes if isinstance(node, ast.Attribute))
    return next((n for n in attributes if (n.attr,) == name and n.end_lineno == finding.line), None)


def _statement_at(nodes: list[ast.AST], line: int) -> ast.stmt | None:
    """The innermost statement that holds a line."""
    statements = (node for node in reversed(nodes) if isinstance(node, ast.stmt))
    return next(
        (node for node in statements if node.lineno <= line <= (node.end_lineno or 0)), None
    )


def _is_simple(node: ast.AST) -> bool:
    return isinstance(node, ast.stmt) and not hasattr(node, "body") and not hasattr(node, "cases")


def _called_name(call: ast.Call) -> str:
    callee = call.func.value if isinstance(call.func, ast.Subscript) else call.func
    return _last_name(callee) or "()"


def _last_name(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")


def _attributes(cls: ast.ClassDef) -> set[str]:
    """The fields that a class declares, and the attributes that it sets on `self`."""
    declared = (
        target
        for statement in cls.body
        for target in getattr(statement, "targets", [getattr(statement, "target", cls)])
    )
    assigned = (
        node
        for node in ast.walk(cls)
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and _last_name(node.value) == "self"
    )
    return set(map(_last_name, (*declared, *assigned)))


def _shape(node: ast.AST) -> str:
    if isinstance(node, ast.Call):  # in a helper, an argument often becomes a plain name
        return f"{len(node.args)}+{len(node.keywords)}"
    return _digest(" ".join(type(part).__name__ for part in ast.walk(node)))


def _digest(text: str) -> str:
    # Python 3.13 leaves empty lists out of a dump, and 3.12 added one to every definition.
    text = re.sub(r"\w+=\[\]|[, ]", "", text)
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
