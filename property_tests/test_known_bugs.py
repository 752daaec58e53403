"""Each bug that the properties step around is still there, and is listed as an expected failure."""

from pathlib import Path

import pytest

from .engines import MARKS
from .known_bugs import KNOWN_BUGS

HERE = Path(__file__).parent


def cases():
    for name, bugs in KNOWN_BUGS.items():
        for bug in bugs:
            reason = f"a bug of {name}; see docs/findings.md"
            marks = [
                MARKS[name],
                pytest.mark.xfail(raises=AssertionError, strict=True, reason=reason),
            ]
            if bug.law in ("decoding", "sampling"):
                marks.append(pytest.mark.slow)
            yield pytest.param(name, bug, marks=marks, id=f"{name}-{bug.file}")


@pytest.mark.parametrize(("name", "bug"), list(cases()))
def test_a_known_bug(engine_named, name, bug):
    engine = engine_named(name)
    folder = HERE if bug.file.endswith(".toml") else HERE.parent / "docs/findings" / name
    engine.check(engine.load(folder / bug.file), only=bug.finding)
