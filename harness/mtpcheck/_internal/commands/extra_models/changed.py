"""Finds the models and draft methods whose code a change touches.

A model is chosen outright if the engine's registry puts its class in a changed file, or if a
changed line names it. Other models are only candidates: each plays one short scenario, and is
chosen if it comes nearer to the changed lines than the models that have run.
"""

import ast
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from mtpcheck._internal.commands.extra_models.choice import Choice
from mtpcheck._internal.scenarios.extra_models import RegisteredModel
from mtpcheck._internal.search.patch.changes import Patch
from mtpcheck._internal.search.patch.imports import ImportGraph
from mtpcheck._internal.search.patch.parsing import parse
from mtpcheck._internal.search.patch.routes import Function, Source

#: The lines that ran in each file, by its absolute path.
Reached = Mapping[str, Collection[int]]

_QUOTED_NAME = re.compile(r"""["'](\w+)["']""")
_MOST_IMPORTS_BETWEEN = 3
_MOST_CANDIDATES_BY_IMPORTS = 4


class ChangedCode:
    """A patch, and how far the models that have run so far got in it."""

    def __init__(self, patch: Patch, reached: Reached) -> None:
        self._patch, self._reached = patch, reached
        self._imports = ImportGraph(patch.root)
        #: By file, the changed lines and the branches before them that have not run.
        self._ahead: dict[str, set[int]] = {}
        #: The changed files in which no function has run.
        self._unused: set[str] = set()
        self._quoted: dict[str, str] = {}
        for path, lines in patch.lines.items():
            with suppress(SyntaxError, ValueError, OSError, KeyError):  # It was edited meanwhile.
                self._read_python(path, lines)
        for path, lines in patch.kernel_lines.items():
            self._note(path, set(lines), has_run=bool(self._ran(path, reached)))

    @property
    def open_files(self) -> list[str]:
        """The changed files in which another model may get further."""
        return sorted(self._unused.union(path for path in self._ahead if self._ahead[path]))

    def named_models(self, registered: Sequence[RegisteredModel]) -> list[Choice]:
        """Choose the models that the change names or defines, and for each file only one kind.

        Many architectures share a file. Those with a drafter of their own stand for the others.
        """
        choices, taken = [], set[str]()
        for model in sorted(registered, key=lambda model: not model.in_nightly):
            own = [
                path
                for module in model.modules
                for path in self._patch.lines
                if self._imports.belongs_to(path, module)
            ]
            if name := next((name for name in model.names if name in self._quoted), None):
                why = f"{self._quoted[name]} names {name} on a changed line"
            elif own and (model.in_nightly or not taken.issuperset(own)):
                why = f"{own[0]} has changed"
            else:
                continue
            choices.append(Choice(model.extra, why, model.problem))
            taken.update(own)
        return choices

    def nearby_models(
        self, registered: Sequence[RegisteredModel], by_default: Reached
    ) -> list[RegisteredModel]:
        """Return the models that most directly import a changed file that the default never runs.

        An engine may pick a file for a model without the model importing it. So a model whose
        module is named like a folder or a file of the change is nearby too. A model with no drafter
        of its own counts only if it imports such a file itself, and after those that have one.
        """
        files = [p for p in self.open_files if not self._has_run_a_function(p, by_default)]
        words = {part for path in files for part in Path(path).with_suffix("").parts[1:]}
        distances = {}
        for number, model in enumerate(registered):
            if model.in_nightly and not model.problem and files:
                names = [module.rpartition(".")[2] for module in model.modules]
                if any(f"{name}_".startswith(f"{word}_") for name in names for word in words):
                    distances[number] = 0
                elif found := self._imports.distance(model.modules, files, _MOST_IMPORTS_BETWEEN):
                    distances[number] = found
            elif files and not model.problem and self._imports.distance(model.modules, files, 1):
                distances[number] = _MOST_IMPORTS_BETWEEN + 1
        nearest = sorted(distances, key=lambda number: distances[number])
        return [registered[number] for number in nearest[:_MOST_CANDIDATES_BY_IMPORTS]]

    def gain(self, reached: Reached) -> tuple[int, str]:
        """Count the new steps towards changed lines, and name the file that has the most."""
        gains = [(0, "")]
        for path in self.open_files:
            new = self._ran(path, reached) - self._ran(path, self._reached)
            gains.append((len(new & self._ahead[path]) + bool(new and path in self._unused), path))
        return max(gains)

    def is_imported(self, module: str, reached: Reached) -> bool:
        own = (path for path in self._patch.lines if self._imports.belongs_to(path, module))
        return any(self._ran(path, reached) for path in own)

    def _read_python(self, path: str, lines: Collection[int]) -> None:
        source = Source(self._patch.root / path)
        text = Path(source.filename).read_text(errors="replace").split("\n")
        steps = set()
        for line in lines:
            self._quoted |= dict.fromkeys(_QUOTED_NAME.findall(text[line - 1]), path)
            node = source.node_at(line)
            if source.function_of(node):
                steps |= {source.probed_line(line), *(h.passed_at for h in source.route_to(node))}
        self._note(path, steps, self._has_run_a_function(path, self._reached))

    def _note(self, path: str, steps: set[int], has_run: bool) -> None:
        self._ahead[path] = steps - self._ran(path, self._reached)
        if not has_run:
            self._unused.add(path)

    def _has_run_a_function(self, path: str, reached: Reached) -> bool:
        """The probe of a function's first statement also records the line of its `def`."""
        ran = self._ran(path, reached)
        if not ran or path not in self._patch.lines:
            return bool(ran)
        nodes = ast.walk(parse(self._patch.root / path))
        return any(isinstance(node, Function) and node.lineno in ran for node in nodes)

    def _ran(self, path: str, reached: Reached) -> set[int]:
        return set(reached.get(str(self._patch.root / path), ()))


def own_part_of(patch: Patch, reached: Reached, by_default: Reached) -> Patch:
    """Return the changed lines that the default model leaves to a model which ran `reached`."""
    lines = {}
    for path, changed in patch.lines.items():
        filename = str(patch.root / path)
        earlier = set(by_default.get(filename, ()))
        if not earlier.issuperset(reached.get(filename, ())) and changed - earlier:
            lines[path] = changed - earlier
    return Patch(patch.root, lines)
