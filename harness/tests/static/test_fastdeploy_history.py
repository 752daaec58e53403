"""Real bugs from FastDeploy's history, each in a commit that has it and in its fix."""

import json
from pathlib import Path

import pytest

from mtpcheck._internal.errors import UsageError
from mtpcheck._internal.install.sources import git_source
from mtpcheck._internal.static.scan import scan

BUGS = json.loads(Path(__file__).with_name("fastdeploy_bugs.json").read_text())


def errors(bug, revision):
    """The errors about this callee and definition. The call may fail for other classes too."""
    try:
        root = git_source("fastdeploy", revision)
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
def test_a_real_bug_is_an_error_until_it_is_fixed(bug):
    assert bug["line"] in [finding.line for finding in errors(bug, bug["bad"])]
    if bug["fixed"]:
        assert errors(bug, bug["fixed"]) == []
