"""Recall on signature changes that are drawn at random, by name and without mtpcheck's resolver."""

import ast
import copy
import io
import random
import shutil
import tempfile
import tokenize
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import _peers
from _plain import Defined, calls, definitions
from _trees import Tree

from mtpcheck._internal.static.scan import scan

Calls = list[tuple[str, ast.Call]]


@dataclass(frozen=True)
class Seed:
    path: str
    changed: Defined
    broken: tuple[tuple[str, int, int], ...]  # the calls that no longer bind: path, first, last
    kind: str


class Names:
    """Every definition and call of a tree, by name."""

    def __init__(self, tree: Tree) -> None:
        self.defined: dict[str, list[tuple[str, Defined]]] = {}
        self.called: dict[str, Calls] = {}
        self.bases: dict[str, set[str]] = {}
        for file in sorted((tree.root / tree.package).rglob("*.py")):
            path, module = file.relative_to(tree.root).as_posix(), ast.parse(file.read_bytes())
            for defined in definitions(module):
                self.defined.setdefault(defined.name, []).append((path, defined))
            for name, found in calls(module).items():
                self.called.setdefault(name, []).extend((path, call) for call in found)
            for cls in (node for node in module.body if isinstance(node, ast.ClassDef)):
                self.bases[cls.name] = {ast.unparse(base).partition("[")[0] for base in cls.bases}

    def callers(self, path: str, defined: Defined) -> tuple[str, Calls]:
        """The calls that surely reach a definition, and how that is known."""
        namesakes = self.defined[defined.name]
        found = [each for each in self.called.get(defined.name, []) if defined.takes(each[1])]
        is_method = defined.owner and defined.name != defined.owner
        if is_method:
            found = [each for each in found if isinstance(each[1].func, ast.Attribute)]
        # A single word such as `reset` is also a method of things outside the tree.
        if len(namesakes) == 1 and (not is_method or "_" in defined.name.strip("_")):
            return "method" if is_method else "function", found
        own = [
            (p, call)
            for p, call in found
            if p == path and ast.unparse(call.func) == f"self.{defined.name}"
        ]
        if own and sum(p == path for p, _ in namesakes) == 1:
            return "method", own
        parents = {p for p, other in namesakes if other.owner in self.bases.get(defined.owner, ())}
        through = [
            (p, call)
            for p, call in found
            if p in parents and ast.unparse(call.func) == f"self.{defined.name}"
        ]
        return "override", through


def _changes(defined: Defined) -> Iterator[Defined]:
    """A new required parameter; the last one dropped; each one renamed."""
    skip = int(bool(defined.owner))
    for change in ("add", "drop", *range(skip, len(defined.node.args.args))):
        node = copy.copy(defined.node)
        args = node.args = copy.deepcopy(node.args)
        if change == "add":
            args.args.insert(len(args.args) - len(args.defaults), ast.arg("seeded"))
        elif isinstance(change, int):
            args.args[change].arg += "_seeded"
        elif len(args.args) > skip:
            args.args.pop()
            args.defaults = args.defaults[:-1]
        yield replace(defined, node=node)


def draw(tree: Tree, count: int, rng: random.Random) -> list[Seed]:
    """At most one change a name, so that they do not hide each other."""
    names, seeds = Names(tree), []
    for namesakes in names.defined.values():
        options = []
        for path, defined in namesakes:
            is_stub = any(isinstance(each, ast.Raise) for each in defined.node.body[:2])
            is_stub |= "abstractmethod" in map(ast.unparse, defined.node.decorator_list)
            if not path.startswith(tree.core) or defined.name.startswith("__") or is_stub:
                continue
            kind, callers = names.callers(path, defined)
            for changed in _changes(defined) if callers else ():
                broken = [
                    (p, c.lineno, c.end_lineno or 0) for p, c in callers if not changed.takes(c)
                ]
                options += [Seed(path, changed, tuple(broken), kind)] if broken else []
        seeds += [rng.choice(options)] if options else []
    return rng.sample(seeds, min(count, len(seeds)))


def plant(root: Path, seed: Seed) -> None:
    """Rewrite a parameter list. Every line keeps its number."""
    file, first = root / seed.path, seed.changed.node.lineno - 1
    lines = file.read_text().splitlines(keepends=True)
    depth, start = 0, (0, 0)
    for token in tokenize.generate_tokens(io.StringIO("".join(lines[first:])).readline):
        if token.type == tokenize.OP and token.string in "()":
            start = start if depth else token.end
            depth += 1 if token.string == "(" else -1
            if not depth:
                break
    last = first + token.start[0] - 1
    parameters = ast.unparse(seed.changed.node.args) + "\n" * (last - first)
    lines[first : last + 1] = [
        lines[first][: start[1]] + parameters + lines[last][token.start[1] :]
    ]
    file.write_text("".join(lines))


def measure(trees: Sequence[Tree], peers: Sequence[str], total: int, seed: int) -> Iterator[str]:
    rng, caught, kinds = random.Random(seed), Counter[str](), Counter[str]()
    for place, tree in enumerate(trees):
        seeds = draw(tree, (total - kinds.total()) // (len(trees) - place), rng)
        kinds.update(each.kind for each in seeds)
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch)
            shutil.copytree(tree.root / tree.package, root / tree.package)
            for each in seeds:
                plant(root, each)
            findings = scan([root / tree.package], ["calls"], root=root).findings
            severities = {(f.path, f.line, f.severity, f.subject) for f in findings}
            for each in seeds:
                lines = {(path, line) for path, line, _ in each.broken}
                said = {s for p, n, s, _ in severities if (p, n) in lines}
                caught["mtpcheck"] += "error" in said
                caught["mtpcheck, with warnings"] += bool(said)
                if "error" not in said:
                    yield f"  missed: {each.changed.name} in {each.path} {said or ''}"
            files = sorted(
                {each.path for each in seeds} | {b[0] for each in seeds for b in each.broken}
            )
            for peer in peers:
                found = _peers.diagnostics(peer, root, files)
                caught[peer] += sum(
                    _peers.reports(found, each.broken, (each.path, each.changed.node.lineno))
                    for each in seeds
                )
    yield f"{kinds.total()} changes: {dict(kinds)}"
    yield from (f"{tool}: {n} ({n / kinds.total():.1%})" for tool, n in caught.items())
