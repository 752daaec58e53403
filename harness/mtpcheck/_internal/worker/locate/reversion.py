"""Runs some of an engine's functions as they were at an earlier revision, without a new import."""

import ast
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType

from mtpcheck._internal.results.evidence import Reversion
from mtpcheck._internal.worker.engines.protocol import UnsupportedError
from mtpcheck._internal.worker.inspection import INSPECTION

#: It is imported only if the engine has Triton.
_TRITON_REWRITER = "mtpcheck._internal.worker.kernels.triton.rewrite"


@contextmanager
def reverted(reversion: Reversion, root: Path) -> Iterator[None]:
    """Within the block, the functions have their earlier code. In C++, their whole files have."""
    earlier = Path(reversion.root)
    python = [one for one in reversion.functions if one.path.endswith(".py")]
    swaps = [s for one in python for s in _swaps(root / one.path, earlier / one.path, one.name)]
    current = [(function, function.__code__) for function, _ in swaps]
    try:
        _install(swaps)
        for one in set(reversion.functions) - set(python):
            INSPECTION.earlier_roots[one.path] = earlier
        yield
    finally:
        INSPECTION.earlier_roots.clear()
        _install(current)


def _install(swaps: list[tuple[FunctionType, CodeType]]) -> None:
    for function, code in swaps:
        function.__code__ = code
    if rewriter := sys.modules.get(_TRITON_REWRITER):
        rewriter.rewritten.cache_clear()


def _swaps(now: Path, then: Path, name: str) -> list[tuple[FunctionType, CodeType]]:
    """Pair each live function of that name with its earlier code."""
    new, old = _codes_of(now).get(name, []), _codes_of(then).get(name, [])
    swaps = [
        (function, earlier)
        for code, earlier in zip(new, old, strict=False)
        for function in _live_functions().get(_place(code), ())
    ]
    if not swaps or len(new) != len(old):
        raise UnsupportedError(f"{name}() has no counterpart at the revision")
    if any(function.__code__.co_freevars != code.co_freevars for function, code in swaps):
        raise UnsupportedError(f"{name}() had another closure at the revision")
    return swaps


def _place(code: CodeType) -> tuple[str, int, str]:
    return code.co_filename, code.co_firstlineno, code.co_name


@cache
def _live_functions() -> dict[tuple[str, int, str], list[FunctionType]]:
    """It is first called after the failing scenario has run, and so has imported all it needs."""
    gc.unfreeze()  # `get_objects` leaves out frozen objects.
    functions: dict[tuple[str, int, str], list[FunctionType]] = {}
    for value in gc.get_objects():
        if type(value) is FunctionType:
            functions.setdefault(_place(value.__code__), []).append(value)
    gc.freeze()
    return functions


@cache
def _codes_of(path: Path) -> dict[str, list[CodeType]]:
    """Return a file's code by qualified name. A property's getter and setter share a name."""
    codes: dict[str, list[CodeType]] = {}

    def add_inner(code: CodeType, prefix: str) -> None:
        for inner in code.co_consts:
            if isinstance(inner, CodeType):
                codes.setdefault(prefix + inner.co_name, []).append(inner)
                add_inner(inner, f"{prefix}{inner.co_name}.")

    add_inner(compile(ast.parse(path.read_bytes()), str(path), "exec", dont_inherit=True), "")
    return codes
