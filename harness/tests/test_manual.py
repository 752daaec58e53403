"""The manual's commands parse."""

import functools
from pathlib import Path

from markdown_it import MarkdownIt

from mtpcheck._internal.cli.main import make_parser
from mtpcheck_testkit.commands import commands_in

ROOT = Path(__file__).parents[2].resolve()
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@functools.cache
def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def test_the_commands_parse():
    blocks = [token.content for page in PAGES for token in tokens_of(page) if token.type == "fence"]
    commands = commands_in("".join(blocks))
    assert len(commands) > 30
    parser = make_parser()
    for words in commands:
        parser.parse_args(words)
