"""Wraps the libclang functions that its Python bindings lack, and adds helpers for cursors."""

import ctypes
import sys
from functools import cache
from typing import Any, TypeAlias

from clang import cindex

Cursor: TypeAlias = Any
Type: TypeAlias = Any

# Both tables follow the order of libclang's enumerations.
_BINARY_OPERATORS = (
    *("", ".*", "->*", "*", "/", "%", "+", "-", "<<", ">>"),
    *("<=>", "<", ">", "<=", ">=", "==", "!=", "&", "^", "|", "&&", "||"),
    *("=", "*=", "/=", "%=", "+=", "-=", "<<=", ">>=", "&=", "^=", "|=", ","),
)
_UNARY_OPERATORS = (
    *("", "x++", "x--", "++x", "--x", "&", "*", "+", "-", "~", "!"),
    *("__real", "__imag", "__extension__", "co_await"),
)
_INTEGER_RESULT, _FLOAT_RESULT = 1, 2
_SUPPRESS_INITIALISERS, _BIT_CAST, _RECURSE = 6, 280, 2
_SPARE_FRAMES = 100


class _String(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("flags", ctypes.c_uint))


class Identity:
    """Makes a declaration usable as a dictionary key, because cursors are not hashable."""

    def __init__(self, declaration: Cursor) -> None:
        self._declaration = declaration

    def __hash__(self) -> int:
        return int(self._declaration.hash)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identity) and bool(self._declaration == other._declaration)


def _declare(name: str, result: Any, *parameters: Any) -> Any:
    function = cindex.conf.lib[name]
    function.restype, function.argtypes = result, parameters
    return function


_binary_operator = _declare("clang_getCursorBinaryOperatorKind", ctypes.c_int, cindex.Cursor)
_unary_operator = _declare("clang_getCursorUnaryOperatorKind", ctypes.c_int, cindex.Cursor)
_evaluate = _declare("clang_Cursor_Evaluate", ctypes.c_void_p, cindex.Cursor)
_result_kind = _declare("clang_EvalResult_getKind", ctypes.c_int, ctypes.c_void_p)
_as_integer = _declare("clang_EvalResult_getAsLongLong", ctypes.c_longlong, ctypes.c_void_p)
_is_unsigned = _declare("clang_EvalResult_isUnsignedInt", ctypes.c_uint, ctypes.c_void_p)
_as_float = _declare("clang_EvalResult_getAsDouble", ctypes.c_double, ctypes.c_void_p)
_dispose = _declare("clang_EvalResult_dispose", None, ctypes.c_void_p)
_initialiser = _declare("clang_Cursor_getVarDeclInitializer", cindex.Cursor, cindex.Cursor)
_policy = _declare("clang_getCursorPrintingPolicy", ctypes.c_void_p, cindex.Cursor)
_set_policy = _declare(
    "clang_PrintingPolicy_setProperty", None, ctypes.c_void_p, ctypes.c_int, ctypes.c_uint
)
_dispose_policy = _declare("clang_PrintingPolicy_dispose", None, ctypes.c_void_p)
_print = _declare("clang_getCursorPrettyPrinted", _String, cindex.Cursor, ctypes.c_void_p)
_characters = _declare("clang_getCString", ctypes.c_char_p, _String)
_dispose_string = _declare("clang_disposeString", None, _String)
is_anonymous_member = _declare("clang_Cursor_isAnonymousRecordDecl", ctypes.c_uint, cindex.Cursor)
has_global_storage = _declare("clang_Cursor_hasVarDeclGlobalStorage", ctypes.c_int, cindex.Cursor)
is_invalid = _declare("clang_isInvalidDeclaration", ctypes.c_uint, cindex.Cursor)


def binary_operator(cursor: Cursor) -> str:
    index: int = _binary_operator(cursor)
    return _BINARY_OPERATORS[index]


def unary_operator(cursor: Cursor) -> str:
    index: int = _unary_operator(cursor)
    return _UNARY_OPERATORS[index]


def constant(cursor: Cursor) -> int | float | None:
    """Return an expression's value if clang can compute it. Any side effects are ignored."""
    result = _evaluate(cursor)
    if not result:
        return None
    read = {_INTEGER_RESULT: _as_integer, _FLOAT_RESULT: _as_float}.get(_result_kind(result))
    value: int | float | None = read(result) if read else None
    if isinstance(value, int) and _is_unsigned(result):
        value %= 1 << 64
    _dispose(result)
    return value


def initialiser(variable: Cursor) -> Cursor | None:
    cursor = _initialiser(variable)
    if not cursor.kind.is_expression():
        return None
    cursor._tu = variable._tu
    return cursor


def printed(declaration: Cursor, with_initialisers: bool = True) -> bytes:
    """Return a declaration as clang understands it, so with its macros expanded."""
    policy = _policy(declaration)
    _set_policy(policy, _SUPPRESS_INITIALISERS, not with_initialisers)
    string = _print(declaration, policy)
    text: bytes = _characters(string)
    _dispose_string(string)
    _dispose_policy(policy)
    return text


def has_written_initialiser(declaration: Cursor) -> bool:
    """Say whether a variable or field has an explicit initialiser. Its children don't show it."""
    return printed(declaration) != printed(declaration, with_initialisers=False)


def descendants(cursor: Cursor) -> list[Cursor]:
    """Return all cursors below this one. This is several times faster than `walk_preorder`."""
    found: list[Cursor] = []

    def visit(child: Cursor, parent: Cursor, unused: None) -> int:
        child._tu = cursor._tu
        found.append(child)
        return _RECURSE

    cindex.conf.lib.clang_visitChildren(cursor, cindex.callbacks["cursor_visit"](visit), None)
    return found


def kind_name(cursor: Cursor) -> str:
    """Return the name of the cursor's kind, also for the kinds that the bindings do not list."""
    return _name_of_kind(cursor._kind_id)


@cache
def _name_of_kind(number: int) -> str:
    try:
        return str(cindex.CursorKind.from_id(number).name)
    except ValueError:
        return "BIT_CAST_EXPR" if number == _BIT_CAST else f"CONSTRUCT_{number}"


def children_of(cursor: Cursor) -> list[Cursor]:
    """List a cursor's children, and raise RecursionError first if the stack is nearly full.

    If that error were raised inside libclang's callback, the list would be silently truncated.
    """
    try:
        sys._getframe(sys.getrecursionlimit() - _SPARE_FRAMES)
    except ValueError:
        return list(cursor.get_children())
    raise RecursionError


def operands(cursor: Cursor) -> list[Cursor]:
    """Return the children that are expressions, without references to types and namespaces."""
    # The result is cached, because it is needed often and visiting children is slow.
    if "_operands" not in vars(cursor):
        cursor._operands = [child for child in children_of(cursor) if is_expression(child)]
    return list(cursor._operands)


def is_expression(cursor: Cursor) -> bool:
    return bool(100 <= cursor._kind_id < 200 or cursor._kind_id == _BIT_CAST)


def child_of_kind(cursor: Cursor, kind: str) -> Cursor | None:
    return next((child for child in cursor.get_children() if kind_name(child) == kind), None)
