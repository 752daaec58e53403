"""The guide's files and commands work as they are written, and the reference page is complete."""

import re
import shlex
import subprocess
import sys
from dataclasses import fields, is_dataclass
from pathlib import Path

import pytest

from mtpcheck import testing

DOCS = Path(__file__).parents[3] / "docs"
GUIDE = (DOCS / "guides/write-a-test.md").read_text()


def test_every_public_name_and_field_is_documented():
    text = "".join((DOCS / page).read_text() for page in ("testing.md", "decoding-options.md"))
    types = [value for value in vars(testing).values() if is_dataclass(value)]
    names = {*testing.__all__, *(name for name in vars(testing.Engine) if name[0] != "_")}
    names |= {field.name for own in types for field in fields(own) if field.name[0] != "_"}
    assert sorted(name for name in names if not re.search(rf'[`"]{name}\b', text)) == []


@pytest.mark.slow
def test_the_guides_commands_pass_on_its_files(tmp_path):
    files = re.findall(r"Save this as `(.+)`:\n\n```\w+\n((?s:.*?))```", GUIDE)
    commands = re.findall(r"^(?:mtpcheck run|pytest) .*", GUIDE, re.MULTILINE)
    assert (len(files), len(commands)) == (2, 2)
    for name, text in files:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    for command in commands:
        words = [sys.executable, "-m", *shlex.split(command)]
        seeded = ["--hypothesis-seed=0"] if words[2] == "pytest" else []
        done = subprocess.run([*words, *seeded], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
