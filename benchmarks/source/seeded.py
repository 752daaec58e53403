"""Measures recall on signature changes that are drawn at random and planted in a real tree.

The changes, and the calls that they break, are found by name and without mtpcheck's resolver.
"""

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

import type_checkers
from name_matching import Defined, calls, definitions
from trees import Tree
from type_checkers import CallLines

from mtpcheck._internal.static.scan import scan

Calls = list[tuple[str, ast.Call]]


@dataclass(frozen=True)
class Seed:
    """A changed definition, and the calls that it breaks."""

    path: str
    changed: Defined
    broken: tuple[CallLines, ...]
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
        """The kind of a definition, and the calls that are certain to reach it."""
        same_named = self.defined[defined.name]
        is_method = defined.owner and defined.name != defined.owner
        binding = [
            (file, call)
            for file, call in self.called.get(defined.name, [])
            if defined.takes(call) and (not is_method or isinstance(call.func, ast.Attribute))
        ]
        # A single word such as `reset` may also be a method of something outside the tree.
        if len(same_named) == 1 and (not is_method or "_" in defined.name.strip("_")):
            return "method" if is_method else "function", binding
        on_self = [
            (file, call)
            for file, call in binding
            if ast.unparse(call.func) == f"self.{defined.name}"
        ]
        in_same_file = [(file, call) for file, call in on_self if file == path]
        if in_same_file and sum(file == path for file, _ in same_named) == 1:
            return "method", in_same_file
        bases = self.bases.get(defined.owner, ())
        base_files = {file for file, other in same_named if other.owner in bases}
        return "override", [(file, call) for file, call in on_self if file in base_files]


def _changes(defined: Defined) -> Iterator[Defined]:
    """The possible changes: add a required parameter, drop the last one, or rename one."""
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
    """Choose some changes. There is at most one per name, so that they cannot mask each other."""
    names, seeds = Names(tree), []
    for same_named in names.defined.values():
        options = []
        for path, defined in same_named:
            is_stub = any(isinstance(statement, ast.Raise) for statement in defined.node.body[:2])
            is_stub |= "abstractmethod" in map(ast.unparse, defined.node.decorator_list)
            if not path.startswith(tree.core) or defined.name.startswith("__") or is_stub:
                continue
            kind, callers = names.callers(path, defined)
            for changed in _changes(defined) if callers else ():
                broken = tuple(
                    CallLines(file, call.lineno, call.end_lineno or 0)
                    for file, call in callers
                    if not changed.takes(call)
                )
                if broken:
                    options.append(Seed(path, changed, broken, kind))
        if options:
            seeds.append(rng.choice(options))
    return rng.sample(seeds, min(count, len(seeds)))


def plant(root: Path, seed: Seed) -> None:
    """Rewrite a parameter list in place, so that every line keeps its number."""
    file, first = root / seed.path, seed.changed.node.lineno - 1
    lines = file.read_text().splitlines(keepends=True)
    depth, start_column = 0, 0
    for token in tokenize.generate_tokens(io.StringIO("".join(lines[first:])).readline):
        if token.type == tokenize.OP and token.string in "()":
            if not depth:
                _, start_column = token.end
            depth += 1 if token.string == "(" else -1
            if not depth:
                break
    end_line, end_column = token.start
    last = first + end_line - 1
    parameters = ast.unparse(seed.changed.node.args) + "\n" * (last - first)
    lines[first : last + 1] = [lines[first][:start_column] + parameters + lines[last][end_column:]]
    file.write_text("".join(lines))


def measure(
    trees: Sequence[Tree], peers: Sequence[str], total: int, random_seed: int
) -> Iterator[str]:
    rng, caught, kinds = random.Random(random_seed), Counter[str](), Counter[str]()
    for number, tree in enumerate(trees):
        seeds = draw(tree, (total - kinds.total()) // (len(trees) - number), rng)
        kinds.update(seed.kind for seed in seeds)
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch)
            shutil.copytree(tree.root / tree.package, root / tree.package)
            for seed in seeds:
                plant(root, seed)
            findings = scan([root / tree.package], ["calls"], root=root).findings

            for seed in seeds:
                lines = {(call.path, call.first) for call in seed.broken}
                severities = {
                    found.severity for found in findings if (found.path, found.line) in lines
                }
                caught["mtpcheck"] += "error" in severities
                caught["mtpcheck, with warnings"] += bool(severities)
                if "error" not in severities:
                    yield f"  missed: {seed.changed.name} in {seed.path} {severities or ''}"
            files = sorted(
                {seed.path for seed in seeds}
                | {call.path for seed in seeds for call in seed.broken}
            )
            for peer in peers:
                found = type_checkers.diagnostics(peer, root, files)
                caught[peer] += sum(
                    type_checkers.reports(found, seed.broken, (seed.path, seed.changed.node.lineno))
                    for seed in seeds
                )
    yield f"{kinds.total()} changes: {dict(kinds)}"
    yield from (f"{tool}: {count} ({count / kinds.total():.1%})" for tool, count in caught.items())
