"""A patch holds the lines whose code changed, whatever happened to layout and to file names."""

import subprocess

import pytest

from mtpcheck._internal.search.patch.changes import read_patch

OLD = '''\
import math


def verify(drafts, limit=3):
    """Verify the drafts."""
    kept = []
    for draft in drafts:
        check(draft)
        kept.append(draft)
    total = add(
        len(kept),
        limit,
    )
    return total


def other():
    return math.pi
'''


@pytest.fixture
def patch_of(tmp_path):
    def patch_of(before, after):
        for side, files in (("before", before), ("after", after)):
            for name, text in files.items():
                path = tmp_path / side / name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text)
        return read_patch(tmp_path / "before", tmp_path / "after", "pkg", ["ops"])

    return patch_of


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("Verify the drafts.", "Check them.", []),
        ("    kept = []\n", "    # A comment.\n\n    kept = []  # Another.\n", []),
        ("add(\n        len(kept),\n        limit,\n    )", "add(len(kept), (limit))", []),
        ("import math\n", "import math\nif TYPE_CHECKING:\n    import os\n", ["if TYPE_CHECKING:"]),
        ("        limit,\n", "        limit + 1,\n", ["limit + 1,"]),
        ("limit=3", "limit=3.0", ["def verify(drafts, limit=3.0):"]),
        ("def verify", "def judge", ["def judge(drafts, limit=3):"]),
        ("        check(draft)\n", "", ["kept.append(draft)"]),
        ("        kept.append(draft)\n", "", ["check(draft)"]),
        ("        kept.append", "    kept.append", ["kept.append(draft)"]),
        ("    return total", "    if kept:\n        return total", ["if kept:", "return total"]),
    ],
)
def test_only_changed_code_counts(patch_of, old, new, changed):
    assert old in OLD
    text = OLD.replace(old, new)
    lines = patch_of({"pkg/a.py": OLD}, {"pkg/a.py": text}).lines.get("pkg/a.py", ())
    assert [text.split("\n")[line - 1].strip() for line in sorted(lines)] == changed


def test_a_renamed_file_has_only_the_lines_that_changed_in_it(patch_of, tmp_path):
    patch = patch_of({"pkg/a.py": OLD}, {"pkg/sub/b.py": OLD.replace("math.pi", "math.e")})
    assert patch.lines == {"pkg/sub/b.py": {18}}
    assert patch.files == [tmp_path / "after/pkg/sub/b.py"]


def test_a_function_that_moves_to_another_file_is_no_change(patch_of):
    first, _, second = OLD.partition("def other")
    after = {"pkg/a.py": first, "pkg/b.py": f"def other{second}"}
    assert patch_of({"pkg/a.py": OLD}, after).lines == {}


def test_files_that_cannot_be_measured_have_a_reason(patch_of):
    after = {"ops/k.cu": "b", "ops/same.cu": "a", "pkg/t.json": "1", "pkg/bad.py": "def ("}
    patch = patch_of({"ops/k.cu": "a", "ops/same.cu": "a"}, after | {"pkg/_C.so": "", "x.py": "1"})
    assert patch.lines == {}
    assert sorted(patch.unmeasured) == ["ops/k.cu", "pkg/bad.py", "pkg/t.json"]
    assert "native code" in patch.unmeasured["ops/k.cu"]
    assert "cannot be parsed" in patch.unmeasured["pkg/bad.py"]


def test_a_built_file_that_git_ignores_is_no_change(patch_of, tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path / "after"], check=True)
    after = {".gitignore": "_version.py", "pkg/_version.py": "v = 1", "pkg/new.py": "w = 1"}
    assert patch_of({}, after).lines == {"pkg/new.py": {1}}
