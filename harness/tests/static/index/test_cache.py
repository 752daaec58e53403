import json
import os
from pathlib import Path

import pytest

from mtpcheck._internal.static.incremental.batches import _CODE
from mtpcheck._internal.static.index.cache import _READERS, source_files


@pytest.mark.parametrize("pattern", [*_READERS, *_CODE])
def test_each_pattern_of_code_in_a_key_matches_a_file(pattern):
    assert source_files(pattern)


def test_damaged_entries_are_ignored(src_project):
    first = src_project.scan().findings
    entries = list((Path(os.environ["MTPCHECK_CACHE"]) / "summaries").iterdir())
    assert len(entries) > 2
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:-3])
    assert src_project.scan().findings == first


def test_an_edit_that_keeps_the_size_and_time_is_noticed(src_project):
    assert src_project.scan().findings
    core = src_project.root / "src/pkg/core.py"
    before = core.stat()
    src_project.edit("src/pkg/core.py", "step(a)", "step( )")
    os.utime(core, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert src_project.scan().findings == []


def test_two_runs_at_once_share_one_cache(project):
    project.write_large_files(files=20, functions=600)
    outputs = [
        scan.communicate(timeout=120) for scan in [project.start_scan(), project.start_scan()]
    ]
    first, second = (json.loads(output)["findings"] for output, _ in outputs)
    assert len(first) == 20
    assert first == second
    assert len(project.scan().findings) == 20
