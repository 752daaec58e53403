import pytest

from mtpcheck._internal.errors import UsageError

CORE, USER = ("src/pkg/core.py", 2), ("src/pkg/sub/user.py", 2)


def test_a_package_under_src_is_found(src_project):
    assert src_project.locations() == [CORE, USER]


@pytest.mark.parametrize("path", ["src/pkg/sub", "src/pkg/sub/user.py"])
def test_part_of_a_package_is_checked_against_the_whole_package(src_project, path):
    assert src_project.locations(path) == [USER]


def test_symbolic_links_add_no_files(src_project):
    (src_project.root / "src/pkg/loop").symlink_to(src_project.root)
    (src_project.root / "again").symlink_to("src")
    (src_project.root / "self").symlink_to("self")
    assert src_project.scan().stats["files"] == 3
    assert src_project.locations() == [CORE, USER]


def test_a_virtual_environment_is_skipped(src_project):
    src_project.write("--- env/pyvenv.cfg\n--- env/lib/other.py\ndef f(a): ...\nf()")
    assert src_project.scan().stats["files"] == 3
    assert src_project.locations() == [CORE, USER]


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("gone", "does not exist$"),
        ("vllm@0.36.0", "use: mtpcheck run .*vllm@0.36.0 --checks"),
        (".", "no Python"),
        ("notes.txt", "not a Python"),
    ],
)
def test_a_path_without_python_is_refused(project, path, cause):
    (project.root / "notes.txt").touch()
    with pytest.raises(UsageError, match=cause):
        project.scan(path)
