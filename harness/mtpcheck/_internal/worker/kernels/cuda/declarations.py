"""Reads the declarations of compiled operators from C++: Paddle's, pybind's and torch's."""

import re
from collections.abc import Iterator
from typing import Any, Final, NamedTuple

from mtpcheck._internal.static.index.signature import Signature

_TEXT: Final = r'"(?:[^"\\\n]|\\.)*"'
_COMMENT: Final = re.compile(rf"""({_TEXT}|'(?:[^'\\\n]|\\.)')|//[^\n]*|/\*.*?\*/""", re.S)
_TOKEN: Final = re.compile(rf"{_TEXT}|->|[()\[\]{{}}<>,]")
_PADDLE: Final = re.compile(r"^[ \t]*PD_BUILD_(?:STATIC_)?OP\s*\(\s*(\w+)\s*\)([^;]*)", re.M)
_BLOCK: Final = re.compile(r"\b(PYBIND11_MODULE|\w*TORCH_LIBRARY(?:_FRAGMENT|_EXPAND)?)\s*\(")
_DIRECTIVE: Final = re.compile(r"^\s*#\s*(?:if|else|elif)", re.M)
_ARGUMENT: Final = re.compile(r'(?:\w+::)?arg(_v)?\s*\(\s*"(\w+)"|"(\w+)"_a\b')


class Declaration(NamedTuple):
    kind: str  # "paddle", "pybind" or "torch"
    namespace: str  # "" where a macro hides it
    name: str
    line: int
    signature: tuple[Any, ...] | None  # None where it cannot be told
    function: str = ""  # the C++ function of a pybind entry whose prototype is in another file


def declarations(content: bytes) -> list[tuple[Any, ...]]:
    if not any(mark in content for mark in (b"PD_BUILD_", b"PYBIND11_MODULE", b"TORCH_LIBRARY")):
        return []
    text = without_comments(content)
    return [tuple(each) for each in (*_paddle(text), *_blocks(text))]


def without_comments(content: bytes) -> str:
    text = content.decode(errors="replace")
    return _COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)


def schema_signature(schema: str) -> Signature:
    """The signature in a torch schema such as `f(Tensor(a!) x, *, int n=1) -> Tensor`."""
    positional: list[str] = []
    keyword_only: list[str] = []
    optional, names, rest = [], positional, None
    for part in _split(schema, schema.index("("))[0]:
        declared, default, _ = part.partition("=")
        if part == "*":
            names = keyword_only
        elif part == "...":
            rest = "args"
        elif words := re.findall(r"\w+", declared):
            names.append(words[-1])
            if default:
                optional.append(words[-1])
    return Signature(tuple(positional), 0, tuple(keyword_only), tuple(optional), rest)


def prototype(text: str, function: str) -> Signature | None:
    """What pybind makes of a C++ function: no keywords, and none of its default values."""
    found = {
        _unnamed(_split(text, match.end() - 1)[0])
        for match in re.finditer(rf"(\w+|[>*&])\s+[*&]?{re.escape(function)}\s*\(", text)
        if match[1] not in ("return", "else")
    }
    if len({each and len(each.positional) for each in found}) != 1:
        return None
    return min(found, key=str)


def _unnamed(parameters: list[str]) -> Signature | None:
    if any(re.search(r"::(kw)?args\b", each) or "#" in each for each in parameters):
        return None
    words = [re.findall(r"\w+", each.partition("=")[0]) for each in parameters if each != "void"]
    names = tuple(each[-1] for each in words if each)
    return Signature(names, len(names))


def _split(text: str, opening: int) -> tuple[list[str], int]:
    """The comma-separated parts in the bracket at `opening`, and the place after its end."""
    parts, depth, angles, start = [], 0, 0, opening + 1
    for token in _TOKEN.finditer(text, opening):
        mark = token[0]
        if mark in "([{":
            depth += 1
        elif mark in ")]}":
            depth -= 1
        elif depth == 1 and mark in "<>":
            angles = max(0, angles + (1 if mark == "<" else -1))
        if depth == 0 or (depth == 1 and mark == "," and not angles):
            parts.append(text[start : token.start()].strip())
            start = token.end()
        if depth == 0:
            break
    return [part for part in parts if part], start


def _line(text: str, place: int) -> int:
    return text.count("\n", 0, place) + 1


def _paddle(text: str) -> Iterator[Declaration]:
    """Paddle makes a function of the inputs, then the attributes: in lower case, all required."""
    for match in _PADDLE.finditer(text):
        chain, parts = match[2], []
        for section in ("Inputs", "Attrs"):
            if found := re.search(rf"\.\s*{section}\s*\(\s*(\{{)?", chain):
                parts += _split(chain, found.end() - 1)[0] if found[1] else ["?"]
        names = [re.search(r'"\s*([^":@\s]+)', part) for part in parts]
        readable = all(names) and not any(map(_DIRECTIVE.search, parts))
        signature = Signature(tuple(name[1].lower() for name in names if name))
        line = _line(text, match.start(1))
        yield Declaration("paddle", "", match[1], line, tuple(signature) if readable else None)


def _blocks(text: str) -> Iterator[Declaration]:
    starts = list(_BLOCK.finditer(text))
    for number, block in enumerate(starts):
        head, start = _split(text, block.end() - 1)
        if len(head) < 2 or not head[1].isidentifier():
            continue
        end = starts[number + 1].start() if number + 1 < len(starts) else len(text)
        namespace = head[0] if re.fullmatch(r"\w*[a-z]\w*|_C", head[0]) else ""
        for entry in re.compile(rf"\b{head[1]}\s*\.\s*def\s*\(").finditer(text, start, end):
            parts = _split(text, entry.end() - 1)[0] or [""]
            title = "".join(piece[1:-1] for piece in re.findall(_TEXT, parts[0]))
            name = title.partition("(")[0].rpartition("::")[2].partition(".")[0].strip()
            kind = "pybind" if block[1] == "PYBIND11_MODULE" else "torch"
            if "(" in title:
                signature, function = schema_signature(title), ""
            else:
                signature, function = _bound_function(text, parts[1:])  # type: ignore[assignment]
            if name:
                line = _line(text, entry.start())
                stored = None if signature is None else tuple(signature)
                yield Declaration(kind, namespace, name, line, stored, function)


def _bound_function(text: str, parts: list[str]) -> tuple[Signature | None, str]:
    if not parts:
        return None, ""
    if any(map(_ARGUMENT.search, parts[1:])):
        return (None if any(map(_DIRECTIVE.search, parts[1:])) else _named(parts[1:])), ""
    if parts[0].startswith("[") and "(" in parts[0]:
        return _unnamed(_split(parts[0], parts[0].index("("))[0]), ""
    function = re.fullmatch(r"&?\s*(?:\w+::)*(\w+)", parts[0])
    return (prototype(text, function[1]), function[1]) if function else (None, "")


def _named(parts: list[str]) -> Signature:
    positional: list[str] = []
    keyword_only: list[str] = []
    optional, names, only = [], positional, 0
    for part in parts:
        if "kw_only" in part:
            names = keyword_only
        elif "pos_only" in part:
            only = len(positional)
        elif found := _ARGUMENT.match(part):
            names.append(found[2] or found[3])
            if found[1] or "=" in part:
                optional.append(names[-1])
    return Signature(tuple(positional), only, tuple(keyword_only), tuple(optional))
