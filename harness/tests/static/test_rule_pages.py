"""Each rule's page shows code that breaks it, and the same code mended."""

import re
from pathlib import Path

import pytest

from mtpcheck._internal.static.rules.catalogue import RULES

PAGES = Path(__file__).parents[3] / "docs" / "rules"


@pytest.mark.parametrize("name", RULES)
def test_the_examples_are_true(project, name):
    page = (PAGES / f"{name.partition('/')[2]}.md").read_text()
    bad, good = re.findall(r"```python\n(.*?)```", page, re.S)
    project.write(bad)
    assert [f"{each.check}/{each.rule}" for each in project.scan().errors] == [name]
    assert project.scan().errors[0].message in page
    project.write(good)
    assert project.scan().findings == []
