import pytest

CALLEES = """
def rebind(meta):
    meta.table = None
def borrow(meta):
    old = meta.table
    meta.table = None
    meta.table = old
def fill(meta):
    if meta.cached is None:
        meta.cached = 1
"""
HARMLESS = {
    "the alias is never read": "kept = meta; rebind(meta)",
    "another field is read": "kept = meta; rebind(meta); return kept.lengths",
    "the object is only renamed": "short = meta; rebind(short); return meta",
    "the field is restored": "kept = meta; borrow(meta); return kept",
    "the field is a cache": "kept = meta; fill(meta); return kept",
}


@pytest.mark.parametrize("case", HARMLESS)
def test_harmless_sharing_is_not_reported(project, case):
    statements = HARMLESS[case].replace("; ", "\n    ")
    project.check(f"{CALLEES}def step(meta):\n    {statements}\n")
