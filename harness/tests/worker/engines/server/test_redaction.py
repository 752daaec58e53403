"""An API key is masked however a server encodes it, and wherever the server cuts it."""

import base64
import html
import json
import re
from urllib.parse import quote, quote_plus

import pytest

from mtpcheck._internal.worker.engines.server.redaction import redact

# No run of letters is long enough to be masked by itself, so each escape must be understood.
KEYS = ["Zq7/Xw9+Jk2=Vb4\"Mn6'Hg8&Yt3<Pr5\\Ld1 Cs0", "Zq%41/Xw\\n/Jk&lt;Vb\\u0041/Mn6", "Zq/X"]


def in_json(text):
    return json.dumps(text)[1:-1]


ENCODINGS = {
    "plain": str,
    "JSON": in_json,
    "JSON with slashes": lambda text: in_json(text).replace("/", "\\/"),
    "JSON code points": lambda text: "".join(f"\\u{ord(c):04X}" for c in text),
    "JSON twice": lambda text: in_json(in_json(text).replace("/", "\\/")),
    "percent": lambda text: quote(text, safe=""),
    "lower percent": lambda text: re.sub("%..", lambda m: m[0].lower(), quote(text, safe="")),
    "percent twice": lambda text: quote(quote(text, safe="")),
    "form": quote_plus,
    "JSON in percent": lambda text: quote(in_json(text)),
    "HTML": html.escape,
    "HTML twice": lambda text: html.escape(html.escape(text)),
    "HTML decimal": lambda text: "".join(f"&#{ord(c)};" for c in text),
    "HTML hexadecimal": lambda text: "".join(f"&#x{ord(c):x};" for c in text),
    "repr": lambda text: repr(text.encode())[2:-1],
    "hexadecimal": lambda text: text.encode().hex(),
}


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_an_encoded_key_is_masked_and_the_rest_is_kept(key, encoding):
    assert redact(f"bad: [{ENCODINGS[encoding](key)}] 100%25", key) == "bad: [<key>] 100%25"


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("part", [slice(12), slice(9, 21), slice(-12, None)])
def test_a_piece_of_the_key_is_masked(encoding, part):
    assert redact(f"[{ENCODINGS[encoding](KEYS[0][part])}...", KEYS[0]) == "[<key>..."


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
@pytest.mark.parametrize("before", ["", "Bearer ", "user:", "Authorization: Bearer "])
def test_the_key_is_masked_in_base64_whatever_comes_before_it(encode, before):
    key = "???>>>" + KEYS[0]  # This makes the two alphabets differ.
    kept = redact(quote(encode((before + key).encode())), key).replace("%3D", "").split("<key>")
    assert len(kept) == 2
    assert len(kept[0]) <= (len(before) + 2) // 3 * 4
    assert not kept[1]


def test_text_without_the_key_is_unchanged():
    text = 'no model "a\\/b" &amp; 50%2C &#99999999999; \\ud800 %'
    assert redact(text, KEYS[0]) == redact(text, "") == text
