"""Prompt files are read in all the forms in which people save them."""

import pytest
from tokenizers import Tokenizer

from mtpcheck._internal.compare.prompts import read_prompts
from mtpcheck._internal.errors import UsageError

MESSAGES = '{"messages": [{"role": "system", "content": "t5"}, {"role": "user", "content": "t6"}]}'


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", b"t5 t6\nt7\n"),
        ("a.txt", b"\xef\xbb\xbft5 t6\r\n\r\n  t7  "),
        ("a.txt", "t5 t6\r\nt7\r\n".encode("utf-16")),
        ("a.txt", b'{"prompt": "t5 t6"}\n{"Text": "t7", "id": 1}\n'),
        ("a.jsonl", b'"t5 t6"\n[7]\n\n'),
        ("a.jsonl", b'{"prompt_token_ids": [5, 6], "prompt": "other"},\n{\n "prompt": [7]\n}'),
        ("a.jsonl", MESSAGES.encode() + b'\n{"conversations": [{"from": "human", "value": "t7"}]}'),
        ("a.json", b'[\n "t5 t6",\n {"text": "t7"}\n]'),
        ("a.txt", b'[\n "t5 t6",\n "t7"\n]'),
        ("a.jsonl", b'{"instruction": "t5", "input": "t6"}\n{"instruction": "t7", "input": ""}'),
        ("a.json", b'{"prompts": [[5, 6], [7]]}'),
    ],
)
def test_every_form_gives_the_same_prompts(tmp_path, tiny_model, name, content):
    (tmp_path / name).write_bytes(content)
    assert read_prompts(tmp_path / name, tiny_model) == [(5, 6), (7,)]


def test_a_tokenizers_padding_and_truncation_are_ignored(tmp_path, tiny_model):
    tokenizer = Tokenizer.from_file(f"{tiny_model}/tokenizer.json")
    tokenizer.enable_padding(length=2)
    tokenizer.enable_truncation(2)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "a.txt").write_text("t5\nt5 t6 t7")
    assert read_prompts(tmp_path / "a.txt", str(tmp_path)) == [(5,), (5, 6, 7)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\n\n", "holds no prompts"),
        (b'[1]\n{"prompt": [2', "line 2: not JSON"),
        (b'[1]\n{"answer": "x"}', "line 2: no prompt in"),
        (b"[1]\n[1, -2]", "line 2: no prompt in"),
        (b'{"prompt_token_ids": ["40"]}', "line 1: no prompt in"),
        (b'"caf\xe9"', "not UTF-8"),
        (b'"text"', "need --model"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "a.jsonl").write_bytes(content)
    with pytest.raises(UsageError, match=cause):
        read_prompts(tmp_path / "a.jsonl", None)
