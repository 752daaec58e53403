"""Prompt files are read in all the forms in which people save them."""

import json
import shutil

import pytest
from tokenizers import Tokenizer

from mtpcheck._internal.cli.main import main
from mtpcheck._internal.compare.prompt_files.records import read_records
from mtpcheck._internal.compare.prompts import read_prompts
from mtpcheck._internal.errors import UsageError

MESSAGES = '{"messages": [{"role": "system", "content": "t5"}, {"role": "user", "content": "t6"}]}'
TOOL_CALL = [
    {"role": "user", "content": [{"type": "text", "text": "t5 t6"}]},
    {"role": "assistant", "content": None, "tool_calls": [{"id": "1"}]},
]
NO_ANSWER = [{"from": "human", "value": "t7"}, {"from": "gpt", "value": ""}]
TEMPLATE = """{{ bos_token }}
{% for message in messages %}
  {% if message.role == "system" %}{{ raise_exception("no system role") }}{% endif %}
 {{ "t3" if message.role == "user" else "t4" }} {% generation %}{{ message.content }}
  {% endgeneration %}
{% endfor %}
{% if add_generation_prompt %} t4{% endif %}"""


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
        ("a.jsonl", b'{"prompt": ["t5 t6", "t7"]}'),
        ("a.jsonl", b'{"instruction": "t5", "context": "t6", "response": "t9"}\n{"turns": ["t7"]}'),
        ("a.jsonl", b'{"body": ' + MESSAGES.encode() + b'}\n{"body": {"prompt": "t7"}}'),
        (
            "a.json",
            json.dumps([{"conversation": TOOL_CALL}, {"conversations": NO_ANSWER}]).encode(),
        ),
        ("a.csv", b'id,prompt\n1,"t5\nt6"\n2,t7\n'),
        ("a.csv", b"\xef\xbb\xbfsep=;\r\nMy prompts\r\n\r\n Question ;id\r\nt5 t6;1\r\n;\r\nt7;2"),
        ("a.tsv", "input_ids\tid\n[5, 6]\t1\n[7]\t2".encode("utf-16")),
    ],
)
def test_every_form_gives_the_same_prompts(tmp_path, tiny_model, name, content):
    (tmp_path / name).write_bytes(content)
    assert read_prompts(tmp_path / name, tiny_model) == [(5, 6), (7,)]


def test_a_line_keeps_its_indent_and_its_last_space(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"    def f(x):\r\nOnce upon a \n")
    lines = [record.value for record in read_records(tmp_path / "a.txt", None)]
    assert lines == ["    def f(x):", "Once upon a "]


@pytest.mark.parametrize(
    ("name", "content", "key", "cause"),
    [
        ("a.jsonl", '{"id": 1, "meta": {"ask": "t7"}}', "meta.ask", "keys are: id, meta"),
        ("a.csv", "id,ask\n1,t7", "Ask", "no column named prompt"),
        ("a.csv", "text,question\nt5,t7", "question", "several columns"),
    ],
)
def test_an_unknown_or_ambiguous_shape_asks_for_a_key(
    tmp_path, tiny_model, name, content, key, cause
):
    (tmp_path / name).write_text(content)
    with pytest.raises(UsageError, match=f"{cause}.*--prompt-key"):
        read_prompts(tmp_path / name, tiny_model)
    assert read_prompts(tmp_path / name, tiny_model, key) == [(7,)]


def test_a_comma_outside_quotes_does_not_cut_a_prompt_short(tmp_path):
    (tmp_path / "a.csv").write_text("prompt\nHello, world")
    with pytest.raises(UsageError, match="line 2: it has 2 fields"):
        read_prompts(tmp_path / "a.csv", None)


@pytest.mark.parametrize("in_config", [True, False])
def test_a_conversation_gets_the_models_chat_template(tmp_path, tiny_model, in_config):
    shutil.copy(f"{tiny_model}/tokenizer.json", tmp_path)
    config = {"bos_token": {"content": "t9"}, "chat_template": TEMPLATE if in_config else None}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    if not in_config:
        (tmp_path / "chat_template.jinja").write_text(TEMPLATE)
    turns = [{"from": "human", "value": "t5"}, {"from": "gpt", "value": "t6"}, *NO_ANSWER]
    file = tmp_path / "a.jsonl"
    file.write_text(json.dumps({"conversations": turns}) + '\n"t7"')
    assert read_prompts(file, str(tmp_path)) == [(9, 3, 5, 4, 6, 3, 7, 4), (7,)]
    file.write_text(MESSAGES)
    with pytest.raises(UsageError, match=r"line 1: .* refuses it: no system role"):
        read_prompts(file, str(tmp_path))


@pytest.mark.parametrize("has_checkpoint", [False, True])
def test_a_prompt_that_is_too_long_is_the_users_error(tmp_path, tiny_model, capsys, has_checkpoint):
    positions, model = (1024, ["--model", tiny_model]) if has_checkpoint else (512, [])
    (tmp_path / "a.json").write_text(json.dumps([[5], [5] * (positions - 32)]))
    options = ["--prompts", str(tmp_path / "a.json"), "--out", str(tmp_path / "out"), *model]
    assert main(["compare", "reference", "reference", *options]) == 2
    error = capsys.readouterr().err
    assert f"prompt 2 has {positions - 32} tokens" in error
    assert f"at most {positions - 33} fit" in error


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


@pytest.mark.parametrize("ending", ["", "\n"])
def test_a_quote_that_is_never_closed_does_not_swallow_the_later_rows(tmp_path, ending):
    file = tmp_path / "a.tsv"
    file.write_text(f'id\tprompt\n1\tfirst\n2\t"second\n3\tthird{ending}')
    with pytest.raises(UsageError, match="row after line 2 is never closed"):
        read_records(file, None)
