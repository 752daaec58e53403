"""Real calls that could not bind, each in the commit that has it and in the one that mends it."""

import json
from pathlib import Path

import pytest

from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.sources import fastdeploy_source
from mtpcheck._internal.static.scan import scan

BUGS = json.loads(Path(__file__).with_name("fastdeploy_bugs.json").read_text())


def errors(bug, revision):
    """Those about this callee and this definition. The call may fail for another class too."""
    try:
        root = fastdeploy_source(revision)
    except UsageError as error:
        pytest.skip(f"not run: {error}")
    definition = bug["definition"].partition(":")[0]
    return [
        finding
        for finding in scan([root / bug["file"]], ["calls"], root=root).errors
        if f" {bug['callee']}(" in finding.subject
        and any(note.path == definition for note in finding.notes)
    ]


@pytest.mark.engine
@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug["callee"])
def test_an_error_at_the_call_until_it_is_mended(bug):
    assert bug["line"] in [finding.line for finding in errors(bug, bug["bad"])]
    if bug["fixed"]:
        assert errors(bug, bug["fixed"]) == []
