"""Makes mutants of CUDA kernels, each with one small mechanical change.

The patterns rely on clang-format's layout, which puts spaces around a binary operator and none
around a template's brackets.
"""

import re
from dataclasses import dataclass

from mtpcheck._internal.install.kernel_lines import kernel_functions
from mtpcheck._internal.worker.kernels.cuda.declarations import without_comments

_SWAPS = {
    "<": "<=", "<=": "<", ">": ">=", ">=": ">", "==": "!=", "!=": "==", "&&": "||", "||": "&&",
    "+": "-", "-": "+", "*": "+", "/": "%", "%": "/", "+=": "-=", "-=": "+=",
    "true": "false", "false": "true",
}  # fmt: skip
_OPERATOR = re.compile(r"(?<= )([<>=!+-]=|&&|\|\||[<>+*/%-])(?=\s)|\b(true|false)\b")
_INTEGER = re.compile(r"(?<![\w.])\d+(?![\w.])")
#: An assignment that declares nothing.
_ASSIGNMENT = re.compile(r"(?<=[;{}])\s*(\*?\w+(\[[^;{}]*?\])?\s[-+]?=\s[^;{}]*);")
_ON_THE_DEVICE = re.compile(r"__global__|__device__")


@dataclass(frozen=True, order=True)
class Mutant:
    path: str
    line: int
    column: int
    old: str
    new: str

    def __str__(self):
        change = f"{self.old} to {self.new}" if self.new else "dropped"
        return f"{self.path.rpartition('/')[2]}:{self.line}:{self.column + 1} {change}"

    def apply(self, root):
        """Change the file. Every line keeps its number."""
        lines = (root / self.path).read_text().splitlines(keepends=True)
        head, tail = "".join(lines[: self.line - 1]), "".join(lines[self.line - 1 :])
        before, after = tail[: self.column], tail[self.column + len(self.old) :]
        new = self.new + "\n" * self.old.count("\n")
        (root / self.path).write_text(head + before + new + after)


def kernel_mutants(engine, reached):
    """Yield the mutants of each device function that ran, also those of its lines that did not.

    `reached` has the lines that ran in each C++ file.
    """
    for path, functions in kernel_functions(
        engine.root, engine.interpreted_folders, reached
    ).items():
        source = (engine.root / path).read_bytes()
        original, text = source.decode().split("\n"), without_comments(source)
        lines = set()
        for function in functions:
            signature = "".join(original[function.first - 1 : min(function.lines, default=0)])
            if _ON_THE_DEVICE.search(signature) and not function.lines.isdisjoint(reached[path]):
                lines |= function.lines
        for start, old, new in _changes(text):
            line, column = text.count("\n", 0, start) + 1, start - text.rfind("\n", 0, start) - 1
            # A comment in front of the change would have moved it.
            if line in lines and original[line - 1].startswith(old.partition("\n")[0], column):
                yield Mutant(path, line, column, old, new)


def _changes(text):
    """Swap an operator or a truth value, add one to an integer, or drop an assignment."""
    for found in _OPERATOR.finditer(text):
        yield found.start(), found[0], _SWAPS[found[0]]
    for found in _INTEGER.finditer(text):
        yield found.start(), found[0], str(int(found[0]) + 1)
    for found in _ASSIGNMENT.finditer(text):
        yield found.start(1), found[1], ""
