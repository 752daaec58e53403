"""Removes an API key from a server's text, however the server has encoded or cut it.

The text is unescaped one layer at a time, and each character remembers where it came from. Any
stretch that is a piece of the key, in any layer, is then masked in the original:

    original    Bearer%20sk-ab%5C%2Fcd...
    layer 1     Bearer sk-ab\\/cd...
    layer 2     Bearer sk-ab/cd...          the key begins with sk-ab/cd
    result      Bearer%20<key>...
"""

import base64
import html
import re
from collections.abc import Iterator
from itertools import groupby

_MASK = "<key>"
#: A piece of the key is masked if it has this many characters. Shorter ones are common in any text.
_SHORTEST_PIECE = 6
_MAX_LAYERS = 6
_ESCAPE = re.compile(
    r"(?:\\u|%u)(?P<wide>[0-9a-fA-F]{4})|(?:\\x|%)(?P<byte>[0-9a-fA-F]{2})"
    r"|\\(?P<quoted>[^a-zA-Z0-9])|&#?\w{1,16};"
)
#: Forms write a space as "+", and base64 for URLs writes "+" and "/" as "-" and "_".
_EQUIVALENTS = str.maketrans(" -_ABCDEFGHIJKLMNOPQRSTUVWXYZ", "++/abcdefghijklmnopqrstuvwxyz")


def redact(text: str, key: str) -> str:
    """Replace the key, and every piece of it, with `<key>`."""
    if not key:
        return text
    pieces = _pieces(key)
    sizes, secret = set(map(len, pieces)), [False] * len(text)
    for layer, origins in _layers(text):
        for size in sizes:
            for index in range(len(layer) - size + 1):
                if layer[index : index + size] in pieces:
                    start, end = origins[index], origins[index + size]
                    secret[start:end] = [True] * (end - start)
    runs = groupby(range(len(text)), key=secret.__getitem__)
    return "".join(_MASK if hidden else "".join(text[i] for i in run) for hidden, run in runs)


def _pieces(key: str) -> set[str]:
    """List the shortest stretches that give the key away, in plain text, base64 or hexadecimal."""
    # The key may itself hold what looks like an escape, which unescaping the text would undo too.
    forms = [layer for layer, _ in _layers(key)]
    data = key.encode()
    # Base64 encodes three bytes at a time, so it depends on how many come before the key.
    encoded = [base64.b64encode(data[skip:]).decode().rstrip("=") for skip in range(3)]
    forms += [form for form in (*encoded, data.hex()) if len(form) >= _SHORTEST_PIECE]
    return {
        form[start : start + _SHORTEST_PIECE].translate(_EQUIVALENTS)
        for form in forms
        for start in range(max(len(form) - _SHORTEST_PIECE, 0) + 1)
    }


def _layers(text: str) -> Iterator[tuple[str, list[int]]]:
    """Yield the text with ever fewer escapes, and each character's offset in the original."""
    origins = list(range(len(text) + 1))
    for _ in range(_MAX_LAYERS):
        yield text.translate(_EQUIVALENTS), origins
        unescaped, kept, done = "", [], 0
        for escape in _ESCAPE.finditer(text):
            if len(character := _unescape(escape)) == 1:
                unescaped += text[done : escape.start()] + character
                kept += origins[done : escape.start() + 1]
                done = escape.end()
        if not done:
            return
        text, origins = unescaped + text[done:], kept + origins[done:]


def _unescape(escape: re.Match[str]) -> str:
    if code := escape["wide"] or escape["byte"]:
        return chr(int(code, 16))
    return escape["quoted"] or html.unescape(escape[0])
