"""Each rule's page shows code that breaks the rule, and the same code corrected."""

import re
from pathlib import Path

import pytest

from mtpcheck._internal.static.rules.catalogue import RULES

PAGES = Path(__file__).parents[4] / "docs" / "rules"


def page_of(name):
    """A page's text, its wrong example and its right one."""
    page = (PAGES / f"{name.partition('/')[2]}.md").read_text()
    wrong, right = re.findall(r"```python\n(.*?)```", page, re.S)
    return page, wrong, right


@pytest.mark.parametrize("name", RULES)
def test_the_wrong_example_gives_the_error_that_its_page_shows(project, name):
    page, wrong, _ = page_of(name)
    project.write(wrong)
    errors = project.scan().errors
    assert [f"{error.check}/{error.rule}" for error in errors] == [name]
    assert errors[0].message in page


@pytest.mark.parametrize("name", RULES)
def test_the_right_example_gives_no_finding(project, name):
    _, _, right = page_of(name)
    project.write(right)
    assert project.scan().findings == []
