"""Small programs that are right or wrong. The `programs` benchmark runs each to confirm that."""

import re
from pathlib import Path

import pytest

PROGRAMS = [
    pytest.param(text, id=f"{file.stem}: {title}")
    for file in sorted(Path(__file__).with_name("programs").glob("*.txt"))
    for title, text in re.findall(r"^=== (.*)\n((?:(?!===).*\n)*)", file.read_text(), re.M)
    if not title.endswith("(not found)")  # the benchmark counts these as misses
]


@pytest.mark.parametrize("text", PROGRAMS)
def test_the_errors_are_at_the_lines_that_fail(project, text):
    failing = [
        (name, number)
        for name, content in project.write(text).items()
        for number, line in enumerate(content.splitlines(), 1)
        if line.endswith("# fails")
    ]
    run = project.scan()
    assert [(error.path, error.line) for error in run.errors] == failing
    assert not run.undecided
