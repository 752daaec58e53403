"""`--since`."""

import os

import pytest

SINCE_HEAD = (".", "--since", "HEAD")


@pytest.fixture
def repository(buggy_project):
    buggy_project.commit()
    return buggy_project


def test_a_folder_outside_git_is_refused(buggy_project, command):
    assert "not a git repository" in command(*SINCE_HEAD)[2]


def test_an_unknown_revision_is_refused(repository, command):
    assert "no revision 'nowhere'" in command(".", "--since", "nowhere")[2]


def test_an_old_finding_is_not_reported(repository, command):
    assert command(*SINCE_HEAD)[0] == 0


def test_a_call_that_a_change_broke_in_another_file_is_reported(repository, reported_errors):
    repository.edit("pkg/core.py", "other(batch)", "other(batch, size)")
    assert reported_errors(*SINCE_HEAD) == [("pkg/user.py", 4)]


def test_old_findings_follow_a_renamed_file(repository, reported_errors):
    repository.edit("pkg/core.py", "other(batch)", "other(batch, size)")
    repository.git("mv", "pkg/user.py", "pkg/moved.py")
    assert reported_errors(*SINCE_HEAD) == [("pkg/moved.py", 4)]


def test_a_cpp_prototype_is_read_as_it_was_at_the_revision(project, command, reported_errors):
    project.write("""
        --- csrc/ops.h
        void Far(int a);
        --- csrc/bind.cc
        PYBIND11_MODULE(ops, m) { m.def("far", &Far); }
        --- pkg/__init__.py
        from pkg._native import far
        far(1)
    """)
    project.commit()
    project.edit("csrc/ops.h", "int a", "int a, int b")
    assert reported_errors(*SINCE_HEAD) == [("pkg/__init__.py", 2)]
    project.edit("csrc/ops.h", "int a, int b", "int a")
    assert command(".")[0] == 0


def test_the_variables_that_git_sets_for_a_hook_change_nothing(repository, command, monkeypatch):
    monkeypatch.setenv("GIT_DIR", ".git")
    assert command("pkg", "--since", "HEAD")[0] == 0


def test_the_index_of_the_repository_is_not_rewritten(repository, command):
    os.utime(repository.root / "pkg/user.py", (1, 1))
    index = (repository.root / ".git/index").read_bytes()
    assert command(*SINCE_HEAD)[0] == 0
    assert (repository.root / ".git/index").read_bytes() == index


def test_a_folder_may_be_named_through_a_symbolic_link(repository, tmp_path, reported_errors):
    (tmp_path / "pkg").symlink_to(repository.root / "pkg")
    repository.edit("pkg/core.py", "other(batch)", "other(batch, size)")
    assert reported_errors(tmp_path / "pkg", "--since", "HEAD") == [("user.py", 4)]


def test_the_findings_of_a_submodule_are_old_until_it_changes(project, reported_errors):
    library = type(project)(project.root / "library")
    library.write("def step(a): ...\nstep()\n")
    library.commit()
    project.commit()
    assert reported_errors(*SINCE_HEAD) == []
    library.edit("main.py", "step()", "step(1, 2)")
    assert reported_errors(*SINCE_HEAD) == [("library/main.py", 2)]
