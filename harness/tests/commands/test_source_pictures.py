"""The illustrations that a scan stores with its findings."""

import subprocess

import pytest

from mtpcheck._internal.commands.faults.definitions import load_faults
from mtpcheck._internal.commands.source_pictures import scan_with_pictures

pytestmark = pytest.mark.xdist_group("source_pictures")

MISSING_ARGUMENT = ("engine/_drafter.py", "(logits, batch, shape)[", "(logits, batch)[")


@pytest.fixture(scope="module")
def root(edited):
    return edited(MISSING_ARGUMENT, *load_faults(["sink-builder-rebinds-block-table"])[0].edits)


@pytest.fixture(scope="module")
def pictures(root):
    """The picture of each of the two findings, by check."""
    call, alias = scan_with_pictures(root / "mtpref", root, ["calls", "aliasing"], len).findings
    return {"calls": call.picture, "aliasing": alias.picture}


def test_a_failing_call_has_an_excerpt_of_its_source(pictures):
    excerpt = pictures["calls"].excerpts[0]
    assert "probabilities(logits, batch)" in excerpt.lines[excerpt.line - excerpt.first]


def test_a_failing_call_has_the_signature_and_call_sites_of_its_callee(pictures):
    call = pictures["calls"].call
    assert call.signatures == ("probabilities(logits, batch, shape)",)
    assert [site.status for site in call.sites] == ["failed", "bound"]
    assert call.sites[0].error.startswith("TypeError")


def test_a_failing_call_has_a_diff_that_fixes_it(pictures, root):
    diff = pictures["calls"].call.diff
    subprocess.run(["git", "apply"], input=diff, text=True, cwd=root, check=True)
    assert not scan_with_pictures(root / "mtpref", root, ["calls"], len).findings


def test_a_reassigned_shared_field_names_its_other_holder(pictures):
    alias = pictures["aliasing"].alias
    assert alias.field == "block_table"
    assert alias.in_place is False
    assert alias.holders == ("drafter_common",)
