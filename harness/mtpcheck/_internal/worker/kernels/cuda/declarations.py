"""Finds the Python signatures of compiled operators in their C++ source.

Three kinds of declaration are understood: Paddle's `PD_BUILD_OP`, pybind11's `m.def` and torch's
`TORCH_LIBRARY`. The source is matched with regular expressions and is not preprocessed, so a
signature that depends on an `#if` is reported as unreadable.
"""

import re
from collections.abc import Iterator
from typing import Final, NamedTuple

from mtpcheck._internal.worker.kernels.cuda.signature import Signature

_STRING: Final = r'"(?:[^"\\\n]|\\.)*"'
_COMMENT: Final = re.compile(rf"""({_STRING}|'(?:[^'\\\n]|\\.)')|//[^\n]*|/\*.*?\*/""", re.S)
_TOKEN: Final = re.compile(rf"{_STRING}|->|[()\[\]{{}}<>,]")
_PADDLE_OP: Final = re.compile(r"^[ \t]*PD_BUILD_(?:STATIC_)?OP\s*\(\s*(\w+)\s*\)([^;]*)", re.M)
_MODULE_BLOCK: Final = re.compile(
    r"\b(PYBIND11_MODULE|\w*TORCH_LIBRARY(?:_FRAGMENT|_EXPAND)?)\s*\("
)
_CONDITIONAL_DIRECTIVE: Final = re.compile(r"^\s*#\s*(?:if|else|elif)", re.M)
_LAST_TOKEN: Final = re.compile(r"(?:\w+|[>*&])$")
_PYBIND_ARG: Final = re.compile(r'(?:\w+::)?arg(_v)?\s*\(\s*"(\w+)"|"(\w+)"_a\b')
_DEFAULT: Final = re.compile(r'[\w:(\s]*"(\w+)"[^="]*=\s*(.+)', re.S)


class Declaration(NamedTuple):
    """An operator, as one C++ file declares it."""

    kind: str  # "paddle", "pybind" or "torch"
    namespace: str  # "" if a macro hides it
    name: str
    line: int
    signature: Signature | None  # None if it cannot be read from this file
    function: str = ""  # the C++ function that it calls, whose prototype may be elsewhere
    in_place: tuple[str, ...] = ()  # the inputs that a Paddle operator gives back as its outputs
    output_count: int = 0  # how many outputs a Paddle operator declares
    defaults: tuple[tuple[str, str], ...] = ()  # a parameter's name and its default, as C++


def declarations(content: bytes) -> list[Declaration]:
    """Every operator that a C++ file declares."""
    if not any(mark in content for mark in (b"PD_BUILD_", b"PYBIND11_MODULE", b"TORCH_LIBRARY")):
        return []
    text = without_comments(content)
    return [*_paddle_declarations(text), *_block_declarations(text)]


def without_comments(content: bytes) -> str:
    """Decode C++ source and drop its comments. Every line keeps its number."""
    text = content.decode(errors="replace")
    return _COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)


def schema_signature(schema: str) -> Signature:
    """The signature in a torch schema such as `f(Tensor(a!) x, *, int n=1) -> Tensor`."""
    positional: list[str] = []
    keyword_only: list[str] = []
    optional, names, varargs = [], positional, None
    for part in _split_bracket(schema, schema.index("(")).parts:
        declared, default, _ = part.partition("=")
        if part == "*":
            names = keyword_only
        elif part == "...":
            varargs = "args"
        elif words := re.findall(r"\w+", declared):
            names.append(words[-1])
            if default:
                optional.append(words[-1])
    return Signature(tuple(positional), 0, tuple(keyword_only), tuple(optional), varargs)


def prototype(text: str, function: str) -> Signature | None:
    """The signature that pybind gives a C++ function: no keywords, and no default values.

    None if the function is not declared in the text, or its overloads differ in length.
    """
    signatures = {
        _positional_signature(_split_bracket(text, match.end() - 1).parts)
        for match in re.finditer(rf"{re.escape(function)}\s*\(", text)
        if _ends_in_return_type(text[: match.start()])
    }
    if len({signature and len(signature.positional) for signature in signatures}) != 1:
        return None
    return min(signatures, key=str)


def _ends_in_return_type(text: str) -> bool:
    """Whether a function name that follows this text is being declared, and not called."""
    if text.endswith(("*", "&")):
        text = text[:-1]
    if not text[-1:].isspace():
        return False
    token = _LAST_TOKEN.search(text.rstrip()[-16:])
    return token is not None and token[0] not in ("return", "else")


def _positional_signature(parameters: list[str]) -> Signature | None:
    """A C++ parameter list as positional-only parameters. None if their number is not fixed."""
    if any(re.search(r"::(kw)?args\b", parameter) or "#" in parameter for parameter in parameters):
        return None
    names = []
    for parameter in parameters:
        words = re.findall(r"\w+", parameter.partition("=")[0])
        if words and parameter != "void":
            names.append(words[-1])
    return Signature(tuple(names), len(names))


class _Bracket(NamedTuple):
    parts: list[str]
    end: int  # the offset after the closing bracket


def _split_bracket(text: str, opening: int) -> _Bracket:
    """Split the content of the bracket at offset `opening` at its top-level commas."""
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
    return _Bracket([part for part in parts if part], start)


def _line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def _paddle_declarations(text: str) -> Iterator[Declaration]:
    """Read each `PD_BUILD_OP(name).Inputs(...).Attrs(...)`.

    The Python function that Paddle generates takes the inputs and then the attributes. All are
    required, and their names are in lower case.
    """
    for match in _PADDLE_OP.finditer(text):
        chain, parts = match[2], []
        for section in ("Inputs", "Attrs"):
            if found := re.search(rf"\.\s*{section}\s*\(\s*(\{{)?", chain):
                parts += _split_bracket(chain, found.end() - 1).parts if found[1] else ["?"]
        names = [re.search(r'"\s*([^":@\s]+)', part) for part in parts]
        readable = all(names) and not any(map(_CONDITIONAL_DIRECTIVE.search, parts))
        signature = Signature(tuple(name[1].lower() for name in names if name))
        line = _line_at(text, match.start(1))
        kernel = re.search(r"PD_KERNEL\s*\(\s*(\w+)", chain)
        pairs = re.findall(r'\{\s*"(\w+)"\s*,\s*"\w+"\s*\}', chain.partition("SetInplaceMap")[2])
        outputs = re.search(r"Outputs\s*\(\s*\{([^}]*)", chain)
        output_count = outputs[1].count('"') // 2 if outputs else 0
        function, in_place = kernel[1] if kernel else "", tuple(map(str.lower, pairs))
        yield Declaration(
            "paddle",
            "",
            match[1],
            line,
            signature if readable else None,
            function,
            in_place,
            output_count,
        )


def _block_declarations(text: str) -> Iterator[Declaration]:
    """Read each `.def(...)` in a `PYBIND11_MODULE` or `TORCH_LIBRARY` block."""
    starts = list(_MODULE_BLOCK.finditer(text))
    for number, block in enumerate(starts):
        head, start = _split_bracket(text, block.end() - 1)
        if len(head) < 2 or not head[1].isidentifier():
            continue
        end = starts[number + 1].start() if number + 1 < len(starts) else len(text)
        namespace = head[0] if re.fullmatch(r"\w*[a-z]\w*|_C", head[0]) else ""
        for entry in re.compile(rf"\b{head[1]}\s*\.\s*def\s*\(").finditer(text, start, end):
            parts = _split_bracket(text, entry.end() - 1).parts or [""]
            title = "".join(piece[1:-1] for piece in re.findall(_STRING, parts[0]))
            name = title.partition("(")[0].rpartition("::")[2].partition(".")[0].strip()
            kind = "pybind" if block[1] == "PYBIND11_MODULE" else "torch"
            signature: Signature | None
            if "(" in title:
                signature, function = schema_signature(title), ""
            else:
                signature, function = _bound_signature(text, parts[1:])
            if name:
                line = _line_at(text, entry.start())
                defaults = tuple((d[1], d[2]) for d in map(_DEFAULT.match, parts[1:]) if d)
                yield Declaration(
                    kind, namespace, name, line, signature, function, defaults=defaults
                )


def _bound_signature(text: str, parts: list[str]) -> tuple[Signature | None, str]:
    """Read the arguments of a `.def("name", ...)` that follow the name.

    Returns the signature and the C++ function's name. Without a signature, the function's
    prototype gives one.
    """
    if not parts:
        return None, ""
    function = re.fullmatch(r"&?\s*(?:\w+::)*(\w+)", parts[0])
    if any(map(_PYBIND_ARG.search, parts[1:])):
        if any(map(_CONDITIONAL_DIRECTIVE.search, parts[1:])):
            return None, ""
        return _named_signature(parts[1:]), function[1] if function else ""
    if parts[0].startswith("[") and "(" in parts[0]:
        return _positional_signature(_split_bracket(parts[0], parts[0].index("(")).parts), ""
    return (prototype(text, function[1]), function[1]) if function else (None, "")


def _named_signature(parts: list[str]) -> Signature:
    """The signature that a list of `py::arg("name")` gives."""
    positional: list[str] = []
    keyword_only: list[str] = []
    optional, names, positional_only = [], positional, 0
    for part in parts:
        if "kw_only" in part:
            names = keyword_only
        elif "pos_only" in part:
            positional_only = len(positional)
        elif found := _PYBIND_ARG.match(part):
            names.append(found[2] or found[3])
            if found[1] or "=" in part:
                optional.append(names[-1])
    return Signature(tuple(positional), positional_only, tuple(keyword_only), tuple(optional))
