"""Lists the lines of an engine's speculative code and kernels that no scenario has reached."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from inspect import CO_OPTIMIZED
from pathlib import Path
from types import CodeType

from mtpcheck._internal.install.engines import Engine
from mtpcheck._internal.install.kernel_lines import kernel_functions
from mtpcheck._internal.results.model import CallSite, Unreached
from mtpcheck._internal.search.patch.parsing import compile_tree, parse

_HEADERS = (".h", ".hpp", ".cuh")


def unreached_lines(reached: Mapping[str, set[int]], root: Path) -> list[Unreached]:
    """`reached` has the lines that ran in each file. Only lines inside functions count."""
    files = []
    for filename, lines in reached.items():
        # The source checks report a file that cannot be read.
        with suppress(SyntaxError, ValueError, OSError):
            files.append(_unreached_in(Path(filename), root, lines))
    return [file for file in files if file.total]


def unreached_kernel_lines(reached: Mapping[str, set[int]], engine: Engine) -> list[Unreached]:
    """Count the statements of each interpreted C++ file in which something ran.

    A header serves many operators, so only its functions that were called count.
    """
    root, folders = engine.root, engine.interpreted_folders
    ran = {
        Path(filename).relative_to(root).as_posix(): lines
        for filename, lines in reached.items()
        if any(Path(filename).is_relative_to(root / folder) for folder in folders)
    }
    files = []
    for path, functions in sorted(kernel_functions(root, folders, ran).items()):
        is_header = Path(path).suffix in _HEADERS
        counted = [f for f in functions if not is_header or not ran[path].isdisjoint(f.lines)]
        if lines := {line for function in counted for line in function.lines}:
            left, done = sorted(lines - ran[path]), sorted(lines & ran[path])
            files.append(Unreached(path, len(lines), tuple(left), reached=tuple(done)))
    return files


def _unreached_in(path: Path, root: Path, reached: set[int]) -> Unreached:
    tree = parse(path)
    lines = _function_lines(compile_tree(tree))
    left = lines - reached
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call) and node.lineno in left]
    sites = sorted({(call.lineno, ast.unparse(call.func)[-80:]) for call in calls})
    name = path.relative_to(root).as_posix()
    return Unreached(
        name,
        len(lines),
        tuple(sorted(left)),
        tuple(CallSite(*site) for site in sites),
        tuple(sorted(lines & reached)),
    )


def _function_lines(code: CodeType) -> set[int]:
    lines = set()
    if code.co_flags & CO_OPTIMIZED:  # It is a function, and not the body of a module or class.
        lines = {line for _, _, line in code.co_lines() if line and line != code.co_firstlineno}
    return lines.union(*(_function_lines(c) for c in code.co_consts if isinstance(c, CodeType)))
