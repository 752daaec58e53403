"""The manual's links lead somewhere, and its commands parse."""

import functools
import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from mtpcheck._internal.cli.main import make_parser
from mtpcheck_testkit.commands import commands_in

ROOT = Path(__file__).parents[2].resolve()
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@functools.cache
def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def anchors_of(page):
    """Returns the anchors that GitHub gives a page's headings."""
    tokens = tokens_of(page)
    titles = [tokens[i + 1].content for i, t in enumerate(tokens) if t.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def links_of(page):
    """Returns the file and the anchor of each link that stays within the repository."""
    inline = [child for token in tokens_of(page) for child in token.children or ()]
    addresses = [token.attrs["href"] for token in inline if token.type == "link_open"]
    parts = [address.partition("#") for address in addresses if "://" not in address]
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in parts]


def broken_links(page):
    return [
        f"{file.name}#{anchor}"
        for file, anchor in links_of(page)
        if not file.exists() or (anchor and anchor not in anchors_of(file))
    ]


@each_page
def test_links_lead_to_a_file_and_a_heading(page):
    assert broken_links(page) == []


def test_a_missing_file_and_a_missing_heading_are_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# The `run` command\n[a](#the-run-command) [b](#scan) [c](gone.md)")
    assert broken_links(page) == ["page.md#scan", "gone.md#"]


def test_every_page_can_be_reached_from_the_readme():
    reached = [ROOT / "README.md"]
    for page in reached:
        reached += {file for file, _ in links_of(page) if file in PAGES and file not in reached}
    assert set(reached) == set(PAGES)


def test_the_commands_parse():
    blocks = [token.content for page in PAGES for token in tokens_of(page) if token.type == "fence"]
    commands = commands_in("".join(blocks))
    assert len(commands) > 30
    parser = make_parser()
    for words in commands:
        parser.parse_args(words)
